"""Detects that a database was replaced by another or restored, for SQL jobs, which leave no receipts in it."""

import os

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.context import ConnectorContext
from tidebook.engines.address import address_of
from tidebook.engines.opening import open_database
from tidebook.times import Instant

_TABLE = TableName("", "_tidebook_database")
_CHECKPOINTS = TableName("", "_tidebook_checkpoints")


def is_same_database(context: ConnectorContext, connection: str, known_id: str | None) -> bool:
    """Whether the database still exists, with the id that it was given, if any. Creates nothing."""
    if address_of(context, connection).is_absent:
        return False
    if known_id is None:
        return True
    with open_database(context, connection, "read") as database:
        name = database.locate(_TABLE)
        return (
            database.exists(name)
            and database.fetch(f"select min(id) from {database.table_sql(name)}")[0][0] == known_id
        )


def database_id(context: ConnectorContext, connection: str) -> str:
    """Return the database's random id, which is stored in it on the first call."""
    with open_database(context, connection) as database:
        name = database.locate(_TABLE)
        with database.transaction(name):
            if not database.exists(name):
                database.create(name, pa.schema({"id": pa.string()}))
            table = database.table_sql(name)
            if not database.fetch(f"select id from {table}"):
                database.execute(f"insert into {table} values ('{os.urandom(12).hex()}')")
            return str(database.fetch(f"select min(id) from {table}")[0][0])


def read_checkpoint(context: ConnectorContext, connection: str, job: str) -> Instant | None:
    """The latest time that was written for a job. Creates nothing."""
    with open_database(context, connection, "read") as database:
        if not database.exists(name := database.locate(_CHECKPOINTS)):
            return None
        sql = f"select max(written_at) from {database.table_sql(name)} where job = {database.literal(job)}"
        return int(database.fetch(sql)[0][0] or 0) or None


def write_checkpoint(context: ConnectorContext, connection: str, job: str, at: Instant) -> None:
    with open_database(context, connection) as database:
        name = database.locate(_CHECKPOINTS)
        with database.transaction(name):
            if not database.exists(name):
                database.create(name, pa.schema({"job": pa.string(), "written_at": pa.int64()}))
            table, literal = database.table_sql(name), database.literal(job)
            database.execute(f"delete from {table} where job = {literal} and written_at < {at}")
            database.execute(f"insert into {table} values ({literal}, {at})")
