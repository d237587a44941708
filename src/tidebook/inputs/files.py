"""The rows of `each_row` and `lookup` that come from files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa

from tidebook.config.files import FileSource
from tidebook.config.formats import Reading
from tidebook.config.job import Load
from tidebook.config.model import fields
from tidebook.config.row_queries import RowQuery
from tidebook.config.shaping import DeclaredType
from tidebook.context import ConnectorContext, detached_context
from tidebook.errors import Failure
from tidebook.planning.units import ALWAYS, Unit
from tidebook.receipts import DestinationState
from tidebook.rows.embedded_duckdb import connect_duckdb
from tidebook.rows.staging import StagedRows, stage
from tidebook.sources.files.source import FileReader

AS_WRITTEN = {b"decimal": b"as written"}
"""Marks a text column that holds decimals, each with its own number of places."""

_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_ROW = "tidebook row number"


class _Silence:
    """The log of a second reading, which has nothing new to say."""

    def info(self, message: str) -> None: ...

    def notice(self, message: str) -> None: ...

    def warning(self, message: str) -> None: ...

    def output(self, text: str) -> None: ...


@contextmanager
def file_rows(context: ConnectorContext, query: RowQuery) -> Iterator[pa.RecordBatchReader]:
    """A decimal column gives all its cells the same places. The code 3.5 must not become 3.50, so they are put back."""
    with _staged(context, query, as_text=[]) as staged:
        fractions = [field.name for field in staged.schema if pa.types.is_decimal(field.type) and field.type.scale]
        if not fractions:
            yield _chosen(context, query, staged.reader()) if staged.count else staged.reader()
            return
        with _staged(replace(context, log=_Silence()), query, as_text=fractions) as again:
            written = pa.Table.from_batches(batch.select(fractions) for batch in again.reader())
        numbered = pa.RecordBatchReader.from_batches(staged.schema.append(pa.field(_ROW, pa.int64())), _number(staged))
        schema = pa.schema(
            pa.field(field.name, pa.string(), metadata=AS_WRITTEN) if field.name in fractions else field
            for field in staged.schema
        )
        batches = (_respell(batch, written, schema) for batch in _chosen(context, query, numbered))
        yield pa.RecordBatchReader.from_batches(schema, batches)


@contextmanager
def _staged(context: ConnectorContext, query: RowQuery, as_text: list[str]) -> Iterator[StagedRows]:
    reading = {key: value for key, value in query.items() if key in fields(Reading)}
    assert query.files
    source = FileSource(files=query.files, connection=query.connection, **reading)
    load = Load(from_=source, columns=dict.fromkeys(as_text, DeclaredType("text")))
    with detached_context(context, load, Unit("input", (), ALWAYS)) as context:
        staged = stage(context, FileReader(context, source).read(context, DestinationState(())), None)
        if staged.rejected:
            first = next(iter(staged.rejects())).to_pylist()[0]
            raise Failure(f"{first['file']}, line {first['line']}: {first['reason']}. Mend the file.")
        yield staged


def _chosen(context: ConnectorContext, query: RowQuery, rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    if not query.where:
        return rows
    import duckdb

    try:
        with connect_duckdb(enable_external_access=False) as connection:
            chosen = connection.from_arrow(rows).filter(query.where.render(context.scope, "duckdb"))
            return chosen.to_arrow_table().cast(rows.schema).to_reader()
    except duckdb.Error as error:
        raise Failure(f"In `where`: {error}") from error


def _number(staged: StagedRows) -> Iterator[pa.RecordBatch]:
    first = 0
    for batch in staged.reader():
        yield batch.append_column(_ROW, pa.arange(first, first + batch.num_rows))
        first += batch.num_rows


def _respell(batch: pa.RecordBatch, written: pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    columns = {name: batch[name] for name in schema.names}
    for name in written.schema.names:
        texts = written[name].take(batch[_ROW]).to_pylist()
        columns[name] = pa.array(map(_spelled, batch[name].to_pylist(), texts), pa.string())
    return pa.record_batch(list(columns.values()), schema)


def _spelled(number: Decimal | None, text: str | None) -> str | None:
    """Text such as `1.234,5` is an amount and no code, so it has the column's places."""
    if number is None:
        return None
    return text if text and _PLAIN_NUMBER.fullmatch(text.strip()) and Decimal(text) == number else format(number, "f")
