"""From the name of a connection to a session. Each adapter is imported only when used."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from tidebook.connectors.context import ConnectorContext
from tidebook.engines.address import SPARK, Address, address_of, writable_address_of
from tidebook.engines.database import Database
from tidebook.engines.pool import Access, Pool
from tidebook.engines.session import Session
from tidebook.errors import Failure, needs_extra
from tidebook.sql.statements import only_query

_NOT_LOADED = "Nothing is loaded yet: `tidebook run` creates the warehouse."


@contextmanager
def open_database(context: ConnectorContext, connection: str, access: Access = "write") -> Iterator[Database]:
    """A session. Its temporary tables go when it ends. Only `write` creates a missing file."""
    address = writable_address_of(context, connection)
    if address.is_absent and access == "read":
        hint = _NOT_LOADED if connection == "warehouse" else "Check its path."
        state = "is an empty file" if address.path and address.path.exists() else "does not exist"
        raise Failure(f"{address.label}, the database of connection `{connection}`, {state}. {hint}")
    if address.path and address.is_absent:
        try:
            address.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Failure(f"Cannot create the folder of {address.label}: {error.strerror}.") from error
    with context.resources.get(("database", address.url), lambda: _pool(context, address)).session(
        context, access
    ) as database:
        yield database


@contextmanager
def open_reader(context: ConnectorContext, connection: str) -> Iterator[Session]:
    """A read-only session, with any database that has an adapter or that SQLAlchemy reaches."""
    address = address_of(context, connection)
    opened: AbstractContextManager[Session]
    if address.is_absent and connection == "warehouse":
        opened = _empty_like(context, address)
    elif address.is_writable:
        opened = open_database(context, connection, "read")
    else:
        with needs_extra("sqlalchemy", f"Connection `{connection}`"):
            from tidebook.engines.alchemy import Engine
        opened = context.resources.get(("database", address.url), lambda: Engine(address)).session(context)
    with opened as session:
        yield session


@contextmanager
def _empty_like(context: ConnectorContext, address: Address) -> Iterator[Session]:
    """Stands in for a warehouse that is not there yet. A query may need no table, and reading creates no file."""
    assert address.path
    with TemporaryDirectory(prefix="tidebook-") as folder:
        pool = _pool(context, address._replace(path=Path(folder, address.path.name)))
        with closing(pool):
            with pool.session(context, "write"):
                pass
            with pool.session(context, "read") as session:
                try:
                    yield session
                except Failure as error:
                    if not isinstance(error.__cause__, session.driver_errors):
                        raise
                    raise Failure(f"{error}\n{_NOT_LOADED}") from error


@contextmanager
def read_query(context: ConnectorContext, connection: str, sql: str) -> Iterator[pa.RecordBatchReader]:
    with open_reader(context, connection) as session:
        yield session.read(only_query(sql, session.dialect))


def _pool(context: ConnectorContext, address: Address) -> Pool:
    if address.kind == SPARK:
        from tidebook.engines.spark.database import SparkPool

        return SparkPool()
    if address.kind == "postgresql":
        with needs_extra("postgres", "PostgreSQL"):
            from tidebook.engines.postgres.pool import PostgresPool
        return PostgresPool(address)
    if address.kind == "mysql":
        with needs_extra("mysql", "MySQL"):
            from tidebook.engines.mysql.pool import MySQLPool
        return MySQLPool(address, context.settings.root)
    assert address.path
    if address.kind == "sqlite":
        from tidebook.engines.sqlite.file import SQLiteFile

        return SQLiteFile(address.path, address.label)
    from tidebook.engines.duckdb.file import DuckFile

    return DuckFile(address)
