"""Opens sessions on a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from tidebook.context import ConnectorContext
from tidebook.engines.database import Database
from tidebook.engines.session import Access, Pool
from tidebook.engines.sqlite.adapter import SQLite
from tidebook.engines.sqlite.functions import register_functions
from tidebook.errors import Failure

_BUSY_SECONDS = 0.5
"""Seconds for which SQLite itself waits for a lock. It cannot be interrupted meanwhile."""


class SQLitePool(Pool):
    """Opens a new connection for each session."""

    adapter = SQLite

    @contextmanager
    def session(self, context: ConnectorContext, access: Access) -> Iterator[Database]:
        assert self.address.path
        # Not `mode=ro`: that cannot roll back the journal of a writer that was killed.
        uri = f"{self.address.path.as_uri()}?mode={'rw' if access == 'read' else 'rwc'}"
        try:
            connection = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise Failure(f"Cannot open {self.address.label}: {error}.") from error
        with closing(connection):
            register_functions(connection)
            if access == "read":
                connection.set_authorizer(_authorize_reading)
            yield self.adapter(connection, self.address, context)


def _authorize_reading(
    action: int, first: str | None, second: str | None, database: str | None, view: str | None
) -> int:
    reads = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
    own = database == "temp" or first == "sqlite_master" or action == sqlite3.SQLITE_PRAGMA
    return sqlite3.SQLITE_OK if action in reads or own else sqlite3.SQLITE_DENY
