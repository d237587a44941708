"""Manages transactions, settings and temporary tables on a PostgreSQL connection, with or without a pooler.

A connection to the server itself keeps settings and temporary tables until the session ends. A pooler hands the
server's session to another client after each transaction, so there nothing is sent outside a transaction, and nothing
is left when it ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.sql import quote

from tidebook.engines.postgres.connecting import settings_sql

# Each statement must see what the last holder of a lock committed, whatever the server's default.
_BEGIN = "begin isolation level read committed"
_DISCARD_ALL = (
    "close all; set session authorization default; reset all; deallocate all; unlisten *; "
    "select pg_advisory_unlock_all(); discard temp"
)
"""`discard all` itself cannot run in a transaction."""


class Direct:
    """One session on a connection that is Tidebook's alone."""

    keeps_state = True

    def __init__(self, connection: psycopg.Connection[Any], *, read_only: bool) -> None:
        self.connection, self._read_only = connection, read_only

    def start(self) -> str:
        """Set the session up, and return its default schema."""
        more = {"default_transaction_read_only": "on"} if self._read_only else {}
        return self._default_schema(f"{settings_sql('session', timezone='UTC', **more)};")

    def finish(self) -> bool:
        """Clean up after the session, and return whether the connection can serve another."""
        if not self._is_idle:
            return False
        self._send("discard all")
        return True

    @contextmanager
    def statement(self, *, changes: bool = False) -> Iterator[None]:
        """Wrap each use of the connection. `changes` says that the statement may write."""
        yield

    @contextmanager
    def autocommit(self) -> Iterator[None]:
        yield

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undo whatever the block does, whether or not it fails."""
        inside = "savepoint trial", "rollback to trial; release trial"
        opening, closing = ("begin", "rollback") if self._is_idle else inside
        self._send(opening)
        try:
            yield
        finally:
            self._send(closing)

    def begin(self, first: str = "") -> None:
        """Start a transaction, and send `first` in the same round trip."""
        self._send(f"{_BEGIN}; {first}")

    def commit(self) -> None:
        self._send("commit")

    def rollback(self) -> None:
        self._send("rollback")

    def use_zone(self, zone: str) -> None:
        self._send(f"set timezone = {quote(zone)}")

    def note_user_state(self) -> None:
        """Record that a user's statement may have set something for the rest of the session."""

    def release(self) -> None:
        """Give the server's session back to a pooler, unless it holds uncommitted changes."""

    @property
    def _is_idle(self) -> bool:
        return self.connection.info.transaction_status == TransactionStatus.IDLE

    def _send(self, sql: str) -> None:
        self.connection.execute(sql.encode())

    def _default_schema(self, before: str = "") -> str:
        cursor = self.connection.execute(f"{before} select current_schema()".encode())
        while cursor.nextset():
            pass
        return cursor.fetchall()[0][0] or "public"


class Pooled(Direct):
    """One session through a pooler in transaction mode.

    A statement before `begin` opens the transaction early. A savepoint lets each such statement fail alone, as if it
    had a transaction of its own.
    """

    keeps_state = False

    def __init__(self, connection: psycopg.Connection[Any], application: str, *, read_only: bool) -> None:
        super().__init__(connection, read_only=read_only)
        self._application, self._zone = application, "UTC"
        self._has_begun = self._has_changes = self._has_user_state = self._is_autocommit = False

    def start(self) -> str:
        return self._default_schema()

    def finish(self) -> bool:
        if self._is_open:
            self.commit() if self._has_changes else self.rollback()
        return self._is_idle

    @contextmanager
    def statement(self, *, changes: bool = False) -> Iterator[None]:
        if self._has_begun or self._is_autocommit:
            yield
            return
        if self._is_idle:
            self._send(f"{self._opening()}; savepoint statement")
        try:
            yield
        except psycopg.Error:
            with suppress(psycopg.Error):
                self._send("rollback to statement")
            raise
        if changes:
            self._has_changes = True
            self._send("release statement; savepoint statement")

    @contextmanager
    def autocommit(self) -> Iterator[None]:
        self.release()
        self._is_autocommit = True
        try:
            yield
        finally:
            self._is_autocommit = False

    def begin(self, first: str = "") -> None:
        self.release()
        self._has_begun = True
        self._send(f"{self._opening() if self._is_idle else 'release statement'}; {first}")

    def commit(self) -> None:
        self._end("commit")

    def rollback(self) -> None:
        self._end("rollback")

    def use_zone(self, zone: str) -> None:
        self._zone = zone
        if self._is_open:
            self._send(f"set local timezone = {quote(zone)}" + "; savepoint statement" * (not self._has_begun))

    def note_user_state(self) -> None:
        self._has_user_state = True

    def release(self) -> None:
        if not self._has_begun and not self._has_changes:
            self.rollback()

    @property
    def _is_open(self) -> bool:
        return self.connection.info.transaction_status == TransactionStatus.INTRANS

    def _opening(self) -> str:
        settings = settings_sql("local", timezone=self._zone, application_name=self._application)
        return f"{_BEGIN}{' read only' * self._read_only}; {settings}"

    def _end(self, verb: str) -> None:
        # No more is reset than need be, since the pooler's owner may have set up its sessions.
        cleanup = _DISCARD_ALL if self._has_user_state else "discard temp" if verb == "commit" else None
        self._has_begun = self._has_changes = self._has_user_state = False
        if self._is_idle:
            return
        self._send(f"{verb} and chain" if cleanup else verb)  # The chained transaction keeps the same session.
        if cleanup:
            try:
                self._send(f"{cleanup}; commit")
            except psycopg.Error:  # The work is committed. A pooler drops a session that is left in a transaction.
                self.connection.close()
