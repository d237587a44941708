"""A session with DuckDB."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.context import StopSignal
from tidebook.engines.address import Address
from tidebook.engines.columns import INSTANT, UNIT, content, customised
from tidebook.engines.database import Database
from tidebook.engines.duckdb import DuckDBEngine
from tidebook.engines.duckdb import types as duck_types
from tidebook.engines.duckdb.row_groups import in_row_groups
from tidebook.engines.session import BATCH_ROWS
from tidebook.errors import Failure, TidebookError, Transient
from tidebook.receipts import Tally
from tidebook.rows.embedded_duckdb import ArrowStream
from tidebook.rows.tallies import tally_of, tally_sql

IN_MEMORY = Address(DuckDBEngine(), "duckdb:///:memory:", "DuckDB", "main")

_TOO_WIDE = re.compile(r"Could not cast value (-?[0-9]{39}) to DECIMAL\(38,0\)")
"""The largest HUGEINTs."""


class Opened:
    """What the sessions on an open file share."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        ((self.catalog, memory),) = connection.execute(
            "select current_database(), current_setting('memory_limit')"
        ).fetchall()
        amount, unit = memory.split()
        self.half_the_memory = f"{float(amount) / 2} {unit}"
        self.connection, self.writing = connection, threading.Lock()
        self.loaded = 0
        """Bytes."""
        self.types = dict(duck_types.SIMPLE)
        """Arrow's type for each of DuckDB's that has been met. Parsing a name takes a query."""


class DuckDB(Database):
    driver_errors = (duckdb.Error,)
    has_indexes = False
    type_names = (
        ("VARCHAR", pa.string()),
        ("DATE", pa.date32()),
        ("TIMESTAMP WITH TIME ZONE", INSTANT),
        ("TIMESTAMPTZ_NS", INSTANT),
    )

    def __init__(self, cursor: duckdb.DuckDBPyConnection, opened: Opened, address: Address, stop: StopSignal) -> None:
        super().__init__(address, stop)
        self.cursor, self._opened = cursor, opened
        self._leave_room()

    def _leave_room(self) -> None:
        """Given all the memory, a `group by` of millions of keys runs out and does not spill."""
        self.cursor.execute(f"set operator_memory_limit = '{self._opened.half_the_memory}'")

    def execute(self, sql: str) -> int | None:
        with self.calling_driver():
            result = self.cursor.execute(sql)
            counted = result.description and result.description[0][0] == "Count" and result.fetchone()
            return counted[0] if counted and isinstance(counted[0], int) else None

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with self.calling_driver():
            return self.cursor.execute(sql).fetchall()

    def read(self, sql: str, known: pa.Schema | None = None) -> pa.RecordBatchReader:
        with self.calling_driver():
            result = self.cursor.sql(sql)
            if result is None:
                raise Failure("The statement gives no rows. Write a query, such as `select …`.")
            schema = _schema(result)
            casts = [_exported(f"#{n + 1}", str(kind), schema.types[n]) for n, kind in enumerate(result.types)]
            if any(cast[0] != "#" for cast in casts):
                result = result.project(", ".join(f"{cast} as c{n}" for n, cast in enumerate(casts)))
            source = result.to_arrow_reader(BATCH_ROWS)
        return pa.RecordBatchReader.from_batches(schema, self._batches(source, schema))

    def _batches(self, source: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        while True:
            with self.calling_driver():
                try:
                    batch = source.read_next_batch()
                except StopIteration:
                    return
                except (OSError, pa.ArrowException) as error:
                    raise duckdb.Error(str(error)) from error
            pairs = zip(batch.columns, schema.types, strict=True)
            yield pa.record_batch([_imported(array, kind) for array, kind in pairs], schema=schema)

    def result_names(self, query: str) -> list[str]:
        with self.calling_driver():
            return list(self.cursor.sql(query).columns)

    def load(self, table: TableName, rows: pa.RecordBatchReader) -> None:
        failures: list[Exception] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for batch in in_row_groups(rows):
                    self._opened.loaded += batch.get_total_buffer_size()
                    yield batch
                    del batch  # Or it would be held while the next is put together.
            except Exception as error:  # DuckDB would hand it back as text, with a traceback in it.
                failures.append(error)

        self.cursor.register("_tidebook_stream", ArrowStream(pa.RecordBatchReader.from_batches(rows.schema, batches())))
        try:
            names = self.quote_all(rows.schema.names)
            self.execute("reset operator_memory_limit")  # With half the memory, only one thread would write.
            self.execute(f"insert into {self.table_sql(table)} ({names}) select * from _tidebook_stream")
            self._leave_room()
        finally:
            if failures:
                raise failures[0]
        self.cursor.unregister("_tidebook_stream")

    @contextmanager
    def transaction(self, *locks: TableName) -> Iterator[None]:
        # One writer at a time: DuckDB lets two transactions both replace the same empty slice of a table.
        while not self._opened.writing.acquire(timeout=0.1):
            self.stop.check()
        try:
            with super().transaction():
                yield
        finally:
            self._opened.writing.release()

    def begin(self, locks: Sequence[TableName]) -> None:
        self.execute("begin")

    def rollback(self) -> None:
        self.cursor.rollback()

    def _use_zone(self, zone: ZoneInfo | None) -> None:
        self.zone = zone
        self.execute(f"set session TimeZone = {self.literal(str(zone or 'UTC'))}")

    def interrupt(self) -> None:
        self.cursor.interrupt()

    def explain(self, error: Exception) -> TidebookError:
        if isinstance(error, duckdb.OutOfMemoryException):
            advice = "To allow more, end the connection's URL with a setting such as `?memory_limit=4GB`."
            return Failure(f"{self.label}: {str(error).splitlines()[0]}. {advice}")
        if wide := _TOO_WIDE.search(str(error)):
            return Failure(
                f"{self.label}: the number {wide[1]} has more than the 38 digits that a decimal holds. "
                "Cast its column to text in the query."
            )
        passing = isinstance(error, duckdb.TransactionException) and "conflict" in str(error).lower()
        return (Transient if passing else Failure)(f"{self.label}: {error}")

    def table_sql(self, table: TableName | str) -> str:
        table = self.locate(TableName.parse(table)) if isinstance(table, str) else table
        # Without the catalog, a schema that is named like the file would be ambiguous.
        return ("" if table.schema == "temp" else f"{self.quote(self._opened.catalog)}.") + super().table_sql(table)

    def locate(self, table: TableName) -> TableName:
        return TableName(table.schema or "main", table.name)

    def columns(self, table: TableName) -> pa.Schema | None:
        if not self.exists(table):
            return None
        found = self.fetch(f"describe {self.table_sql(table)}")
        columns = [(pa.field(name, self._arrow_type(kind)), key or default) for name, kind, _, key, default, _ in found]
        return pa.schema(customised(column) if special else column for column, special in columns)

    def exists(self, table: TableName) -> bool:
        with self.calling_driver(), suppress(duckdb.CatalogException):
            # A query would take a missing table named `csv` for a file. Unlike `execute`, `sql` leaves the
            # transaction alive when it fails.
            self.cursor.sql(f"from pragma_table_info({self.literal(self.table_sql(table))})")
            return True
        return False

    def _arrow_type(self, native: str) -> pa.DataType:
        if native not in self._opened.types:
            self._opened.types[native] = duck_types.arrow_type(self.cursor.sqltype(native))
        return self._opened.types[native]

    def stored(self, kind: pa.DataType) -> pa.DataType:
        return duck_types.stored(kind)

    def type_sql(self, kind: pa.DataType) -> str:
        return duck_types.type_sql(kind)

    def create(self, table: TableName, columns: pa.Schema) -> None:
        if table.schema != "main":
            self.execute(f"create schema if not exists {self.quote(self._opened.catalog)}.{self.quote(table.schema)}")
        super().create(table, columns)

    def retype(self, table: TableName, old: pa.Field, kind: pa.DataType) -> None:
        self.execute(f"alter table {self.table_sql(table)} alter {self.quote(old.name)} type {self.type_sql(kind)}")

    def index(self, table: TableName, columns: Iterable[pa.Field]) -> None:
        """DuckDB skips row groups by their least and greatest values. An index would forbid widening a column."""

    def tallies(self, query: str, columns: pa.Schema) -> dict[str, Tally]:
        found = self.fetch(f"select {UNIT}, count(*), {tally_sql(content(columns))} from ({query}) group by 1")
        return {unit: tally_of(rows, value) for unit, rows, value in found if unit is not None}


def _schema(result: duckdb.DuckDBPyRelation) -> pa.Schema:
    return pa.schema(zip(result.columns, map(duck_types.arrow_type, result.types), strict=True))


def _exported(column: str, native: str, kind: pa.DataType) -> str:
    """DuckDB's own export drops the zone of a time, and overflows on the largest integers."""
    if kind == pa.uuid():
        return f"unhex(replace({column}::varchar, '-', ''))"
    return column if native == (wanted := duck_types.type_sql(kind)) else f"cast({column} as {wanted})"


def _imported(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, array.cast(kind.storage_type))
    return pa.nulls(len(array)) if pa.types.is_null(kind) else array.cast(kind)
