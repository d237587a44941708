"""A unit's rows, wherever they wait to be written."""

from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.connectors.receipts import Tally
from tidebook.engines.columns import ANY_NUMBER, JSONB, UNIT_COLUMN, customised
from tidebook.engines.database import Database
from tidebook.engines.values import check_fits, conformed, is_bounded
from tidebook.rows.staging import StagedRows

ROW = "_tidebook_row"


class Incoming(Protocol):
    schema: pa.Schema
    count: int

    @property
    def tally(self) -> Tally:
        """It is cheaper after `insert` than before."""

    def insert(self, table: TableName, columns: pa.Schema, unit: str, *, numbered: bool = False) -> None:
        """`columns` has the table's column for each of ours. With `numbered`, ROW keeps the order of the source."""


class Streamed:
    """Rows that are outside the database."""

    def __init__(self, database: Database, staged: StagedRows) -> None:
        self._database, self._staged = database, staged
        self.count = staged.count
        self.schema = pa.schema(
            customised(column, JSONB) if column.name.lower() in staged.jsonb and column.type == pa.json_() else column
            for column in staged.schema
        )
        if database.commits_at_ddl:
            staged.check()

    @property
    def tally(self) -> Tally:
        return self._staged.tally

    def insert(self, table: TableName, columns: pa.Schema, unit: str, *, numbered: bool = False) -> None:
        self._database.load(table, labelled(self._database, self._staged.stream(), columns, unit, numbered=numbered))


def labelled(
    database: Database, rows: pa.RecordBatchReader, columns: pa.Schema, unit: str, *, numbered: bool = False
) -> pa.RecordBatchReader:
    """The rows as the table takes them: in its types, and with `_unit`."""
    bounded = {place: column for place, column in enumerate(columns) if is_bounded(column)}
    pairs = zip(columns, rows.schema.types, strict=True)
    columns = pa.schema((column.name, kind if column.type == ANY_NUMBER else column.type) for column, kind in pairs)
    schema = pa.schema([*columns, UNIT_COLUMN, *([pa.field(ROW, pa.int64())] if numbered else [])])

    def checked() -> Iterator[pa.RecordBatch]:
        for batch in rows:
            for place, column in bounded.items():
                check_fits(column, batch.column(place))
            yield batch

    def batches() -> Iterator[pa.RecordBatch]:
        done, label = 0, pa.scalar(unit, pa.string())
        for batch in conformed(checked(), columns):
            database.stop.check()
            own = [pa.repeat(label, len(batch)), *([pa.arange(done, done + len(batch))] if numbered else [])]
            yield pa.record_batch([*batch.columns, *own], schema=schema)
            done += len(batch)

    return pa.RecordBatchReader.from_batches(schema, batches())
