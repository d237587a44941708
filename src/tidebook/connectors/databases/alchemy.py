"""Any other database that SQLAlchemy reaches, as a source."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from tidebook.config.tables import TableName
from tidebook.connectors.databases.address import Address
from tidebook.connectors.databases.session import BATCH_ROWS, Literal, Session
from tidebook.connectors.databases.values import conformed, plain, to_json
from tidebook.connectors.rows import widen
from tidebook.connectors.rows.spool import Spool
from tidebook.errors import Failure, TidebookError, Transient
from tidebook.task import Site, StopSignal

_DIALECTS = {"mssql": "tsql"}


class Engine:
    def __init__(self, address: Address) -> None:
        self._label = address.label
        try:
            self._engine = sa.create_engine(address.url, pool_pre_ping=True)
        except (sa.exc.SQLAlchemyError, ImportError, ValueError) as error:
            raise Failure(f"SQLAlchemy cannot open {self._label}: {error}. Is the driver installed?") from None

    @contextmanager
    def session(self, site: Site) -> Iterator[Session]:
        try:
            connection = self._engine.connect()
        except sa.exc.DBAPIError as error:
            raise Transient(f"Cannot connect to {self._label}: {error.orig}") from None
        with connection:  # It ends with a rollback: few drivers have a read-only mode.
            yield _Alchemy(connection, self._label, site.stop)

    def close(self) -> None:
        self._engine.dispose()


class _Alchemy(Session):
    driver_errors = (sa.exc.SQLAlchemyError,)

    def __init__(self, connection: sa.Connection, label: str, stop: StopSignal) -> None:
        self._connection, self.label, self.stop = connection, label, stop
        self.dialect = _DIALECTS.get(connection.dialect.name, connection.dialect.name)

    def read(self, sql: str, known: pa.Schema | None = None) -> pa.RecordBatchReader:
        spool = Spool()
        with self.calling_driver():
            options = {"stream_results": True, "no_parameters": True}
            result = self._connection.exec_driver_sql(sql, execution_options=options)
            names = list(result.keys())
            types = [pa.null()] * len(names)
            for rows in result.partitions(BATCH_ROWS):
                self.stop.check()
                spool.add(batch := pa.record_batch(list(map(_array, names, zip(*rows, strict=True))), names))
                types = [widen(*facts) for facts in zip(names, types, map(plain, batch.schema.types), strict=True)]
        schema = pa.schema(zip(names, types, strict=True))
        return pa.RecordBatchReader.from_batches(schema, conformed(spool, schema))

    def first_value(self, source: str, column: str) -> pa.RecordBatchReader:
        return self.read(f"select max({column}) from {source}")  # Each dialect spells `limit` its own way.

    def locate(self, table: TableName) -> TableName:
        return table

    def columns(self, table: TableName) -> pa.Schema | None:
        with self.calling_driver():
            exists = sa.inspect(self._connection).has_table(table.name, table.schema or None)
        return self.read(f"select * from {self.table_sql(table)} where 1 = 0").schema if exists else None

    def interrupt(self) -> None:
        """Drivers share no way to cancel. The read stops after its current batch."""

    def explain(self, error: Exception) -> TidebookError:
        lost = getattr(error, "connection_invalidated", False)
        return (Transient if lost else Failure)(f"{self.label}: {getattr(error, 'orig', error)}")

    def quote(self, name: str) -> str:
        return self._connection.dialect.identifier_preparer.quote(name)

    def literal(self, value: Literal) -> str:
        return str(sa.literal(value).compile(self._connection, compile_kwargs={"literal_binds": True}))

    def text_time(self, column: str, operator: str, moment: datetime) -> str:
        raise Failure(f"{self.label} gives {column} as text. Cast it to a time in a query under `sql`.")


def _array(name: str, values: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    try:
        if kinds & {dict, list}:
            return pa.array([None if value is None else to_json(value) for value in values], pa.json_())
        if len(kinds) > 1 and not kinds <= {int, float} and not kinds <= {int, Decimal}:
            raise TypeError(f"it mixes {' and '.join(sorted(kind.__name__ for kind in kinds))}")
        return pa.array(values)
    except OverflowError:
        return pa.array([None if value is None else Decimal(value) for value in values])
    except (TypeError, ValueError) as error:
        raise Failure(f"Cannot read column `{name}`: {error}. Cast it in a query under `sql`.") from None
