"""Opening a SQLite file, with the functions that SQLite lacks for exact times and decimals."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import MAX_PREC, Context, Decimal

from tidebook.context import ConnectorContext
from tidebook.engines.database import Database
from tidebook.engines.session import Access, Pool
from tidebook.engines.sqlite.adapter import SQLite
from tidebook.engines.sqlite.times import add_time_function
from tidebook.errors import Failure

_PATIENCE = 0.5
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
                uri, timeout=_PATIENCE, uri=True, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise Failure(f"Cannot open {self.address.label}: {error}.") from error
        with closing(connection):
            add_time_function(connection)
            connection.create_collation("_tidebook_decimal", _compare_decimals)
            connection.create_aggregate("_tidebook_sum", 1, _ExactSum)  # type: ignore[arg-type]
            if access == "read":
                connection.set_authorizer(_only_reading)
            yield self.adapter(connection, self.address, context)


def _only_reading(action: int, first: str | None, second: str | None, database: str | None, view: str | None) -> int:
    reads = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
    own = database == "temp" or first == "sqlite_master" or action == sqlite3.SQLITE_PRAGMA
    return sqlite3.SQLITE_OK if action in reads or own else sqlite3.SQLITE_DENY


class _ExactSum:
    """SQLite's own adds decimals as doubles."""

    _context = Context(prec=MAX_PREC)
    _total: Decimal | None = None

    def step(self, value: str | float | None) -> None:
        if value is not None:
            self._total = self._context.add(self._total or 0, Decimal(str(value)))

    def finalize(self) -> str | None:
        return None if self._total is None else str(self._total)


def _compare_decimals(left: str, right: str) -> int:
    return int(Decimal(left).compare(Decimal(right)))
