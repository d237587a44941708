"""Spark as a database, for queries, checks, the `sql` action and components."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.parquet
from sqlglot import exp

from tidebook.config.tables import TableName
from tidebook.context import ConnectorContext, UnitContext
from tidebook.engines.columns import INSTANT
from tidebook.engines.database import Database
from tidebook.engines.session import BATCH_ROWS, Access, Literal, Pool
from tidebook.engines.spark import statements, translate, types
from tidebook.engines.spark.catalog import Catalog
from tidebook.engines.spark.client import SparkClient
from tidebook.engines.spark.table import draft_prefix, remove_stale_drafts
from tidebook.errors import Failure
from tidebook.sql.statements import split
from tidebook.stores.manifests import FOLDER


class SparkPool(Pool):
    """Opens Spark sessions. It pools nothing, since all of them share the run's `Application`."""

    @contextmanager
    def session(self, context: ConnectorContext, access: Access) -> Iterator[Database]:
        with SparkClient(context) as client:
            yield SparkDatabase(client)


class SparkDatabase(Database):
    """Runs SQL of the compute's `dialect` on the warehouse. Only `execute` can change anything."""

    driver_errors = ()
    type_names = (("string", pa.string()), ("date", pa.date32()), ("timestamp", INSTANT))

    def __init__(self, client: SparkClient) -> None:
        self._client, self._catalog = client, Catalog(client)
        self.label, self.stop = client.warehouse.label, client.context.stop
        # A component's SQL is translated straight from BigQuery's.
        is_component = isinstance(client.context, UnitContext) and client.context.sql_is_generated
        self.dialect = "spark" if is_component else client.warehouse.config.dialect
        self._in_transaction = False

    def query(self, sql: str) -> str:
        """Translate a query to Spark SQL over the warehouse's tables."""
        tree = translate.parse(sql, self.dialect)
        if not isinstance(tree, exp.Query | exp.Values | exp.Describe):
            raise Failure("On Spark, only a query such as `select …` can give rows here.")
        if isinstance(tree, exp.Describe) and isinstance(tree.this, exp.Table):
            tree.set("this", exp.select("*").from_(tree.this))
        return self._catalog.sql(tree)

    def read(self, sql: str, known: pa.Schema | None = None) -> pa.RecordBatchReader:
        columns = self._client.schema_of(query := self.query(sql))
        with self._client.session() as spark:
            found = spark.sql(_by_position(query, columns)).toArrow()
        return pa.RecordBatchReader.from_batches(columns, (_named(batch, columns) for batch in found.to_batches()))

    def extract(self, sql: str, known: pa.Schema | None = None) -> pa.RecordBatchReader:
        """Stream a large result through files, since Spark's driver would hold all of it in memory."""
        client, warehouse = self._client, self._client.warehouse
        columns = client.schema_of(query := self.query(sql))
        remove_stale_drafts(client, warehouse.path(FOLDER))
        client.callback(
            warehouse.store.delete_folder, folder := warehouse.path(FOLDER, draft_prefix(client) + secrets.token_hex(8))
        )
        client.write_parquet(_by_position(query, columns), folder)

        def batches() -> Iterator[pa.RecordBatch]:
            for file in sorted(warehouse.store.entries(folder, lambda name: name.endswith(".parquet")) or ()):
                with warehouse.store.open(file.path) as stream:
                    for batch in pyarrow.parquet.ParquetFile(stream).iter_batches(BATCH_ROWS):
                        yield _named(batch, columns)

        return pa.RecordBatchReader.from_batches(columns, batches())

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self.read(sql).read_all().columns), strict=True))

    def result_names(self, query: str) -> list[str]:
        return list(self._client.schema_of(self.query(query)).names)

    def execute(self, sql: str) -> int | None:
        words = " ".join(split(sql, self.dialect)[0].words[:2])
        changed = statements.execute(self._catalog, translate.parse(sql, self.dialect), words)
        if not self._in_transaction:
            self.commit()
        return changed

    def begin(self, locks: Sequence[TableName]) -> None:
        self._in_transaction = True

    def commit(self) -> None:
        self._in_transaction = False
        self._catalog.commit()

    def rollback(self) -> None:
        self._in_transaction = False
        self._catalog.rollback()

    def interrupt(self) -> None:
        """Nothing to do: the client cancels its Spark jobs when the stop signal is set."""

    def locate(self, table: TableName) -> TableName:
        return TableName(table.schema or "main", table.name)

    def columns(self, table: TableName) -> pa.Schema | None:
        return self._catalog.columns(table)

    def quote(self, name: str) -> str:
        return types.quote(name) if self.dialect == "spark" else super().quote(name)

    def literal(self, value: Literal) -> str:
        if self.dialect == "spark" and isinstance(value, str):
            return types.literal(value)
        if self.dialect == "spark" and isinstance(value, datetime):
            return f"cast('{value.isoformat(' ')}' as timestamp_{'ltz' if value.tzinfo else 'ntz'})"
        return super().literal(value)

    def cast(self, value: str, kind: pa.DataType) -> str:
        return f"cast({value} as {types.type_sql(kind)})" if self.dialect == "spark" else super().cast(value, kind)

    def stored(self, kind: pa.DataType) -> pa.DataType:
        return types.stored(kind)

    def type_sql(self, kind: pa.DataType) -> str:
        return types.type_sql(kind)

    def _unsupported(self, *args: Any, **named: Any) -> NoReturn:
        raise TypeError("Loads into Spark go through SparkWriter, which writes whole partitions.")

    load = retype = index = _unsupported


def _by_position(query: str, columns: pa.Schema) -> str:
    """The query with columns c0, c1 and so on, since names may repeat, and with a type for each column of nulls."""
    if query.startswith("DESCRIBE"):
        return query
    listed = (f"cast(c{place} as {types.type_sql(kind)}) as c{place}" for place, kind in enumerate(columns.types))
    return f"select {', '.join(listed)} from ({query}) q({', '.join(f'c{place}' for place in range(len(columns)))})"


def _named(batch: pa.RecordBatch, columns: pa.Schema) -> pa.RecordBatch:
    pairs = zip(batch.columns, columns.types, strict=True)
    arrays = [pa.nulls(len(array)) if pa.types.is_null(kind) else array.cast(kind) for array, kind in pairs]
    return pa.record_batch(arrays, schema=columns)
