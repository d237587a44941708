"""A ledger in a SQLite file."""

import sqlite3
import time
from pathlib import Path
from typing import Any

from tidebook.errors import UsageError
from tidebook.ledger.database import Database, LedgerError
from tidebook.times import Instant, now

_BUSY_SECONDS = 120
_READ_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


class SQLite(Database):
    """A connection to a ledger file, in write-ahead-log mode."""

    # Without AUTOINCREMENT an id could come again after `prune`, and name two runs.
    ID = "INTEGER PRIMARY KEY AUTOINCREMENT"

    def __init__(self, path: Path | None) -> None:
        """With no path, the ledger is empty and in memory."""
        super().__init__()
        self._path = path
        try:
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._use_write_ahead_log()
        except sqlite3.Error as error:
            raise self._error(error) from error

    def _use_write_ahead_log(self) -> None:
        # Switching the mode ignores the busy timeout, so runners that start at once on a new file must try again.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                self._connection.execute("PRAGMA synchronous = NORMAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _error(self, error: sqlite3.Error) -> LedgerError:
        damaged = getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)
        advice = " Restore it, or move it away: loads are then recovered from their receipts, and commands run again."
        return LedgerError(f"The ledger {self._path} cannot be used: {error}.{advice if damaged else ''}")

    def _execute(self, sql: str, values: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from error

    def _begin(self, write: bool, lane: str | None) -> Instant:
        self._execute("BEGIN IMMEDIATE" if write else "BEGIN", ())
        return now()

    def _rollback(self) -> None:
        self._connection.rollback()

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def create_schema(self) -> None:
        pass

    def time_sql(self, instant: str) -> str:
        fraction = f"CASE WHEN {instant} % 1000000 > 0 THEN printf('.%06d', {instant} % 1000000) ELSE '' END"
        return f"datetime({instant} / 1000000, 'unixepoch') || {fraction}"

    def json_sql(self, document: str, *path: str) -> str:
        return f"json_extract({document}, '$.{'.'.join(path)}')"

    def json_entries_sql(self, document: str) -> str:
        return f"json_each({document})"

    def read_only(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        with self._mutex:
            self._connection.execute("SELECT * FROM json_each('[]')")  # Its first use counts as a write.
            self._connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action not in _READ_ACTIONS))
            try:
                cursor = self._connection.execute(sql)
                return [column[0] for column in cursor.description or ()], cursor.fetchall()
            except sqlite3.Error as error:
                cause = str(error).replace("not authorized", "`query` only reads")
                raise UsageError(f"The query failed: {cause}.") from error
            finally:
                self._connection.set_authorizer(None)

    def flush(self) -> None:
        self.rows("PRAGMA wal_checkpoint(FULL)")

    def close(self) -> None:
        with self._mutex:
            self._connection.close()
