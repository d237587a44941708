"""Connections to PostgreSQL, kept from one unit to the next."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from tidebook.context import ConnectorContext
from tidebook.engines.address import Address
from tidebook.engines.database import Database
from tidebook.engines.postgres.adapter import FEATURES_SQL, Features, Postgres
from tidebook.engines.postgres.connecting import application_name, cannot_connect, connect
from tidebook.engines.postgres.lock_watch import LockWatch
from tidebook.engines.postgres.transactions import Direct, Pooled
from tidebook.engines.session import Access, Pool
from tidebook.pooler import is_pooled


class _Connection(NamedTuple):
    connection: psycopg.Connection[Any]
    is_pooled: bool
    features: Features


class PostgresPool(Pool):
    """Reuses idle connections, and resets each one when its session ends."""

    def __init__(self, address: Address, root: Path) -> None:
        super().__init__(address, root)
        self._watch = LockWatch(address)
        self._idle: deque[_Connection] = deque()

    @contextmanager
    def session(self, context: ConnectorContext, access: Access) -> Iterator[Database]:
        connected, transactions, schema = self._check_out(access)
        is_reusable = False
        try:
            database = Postgres(transactions, self.address, schema, connected.features, context)
            with self._watch.watching(context):
                yield database
            # Temporary tables and whatever a user's statements have set must not reach the next unit.
            with suppress(psycopg.Error):
                is_reusable = transactions.finish()
        finally:
            self._idle.append(connected) if is_reusable else connected.connection.close()

    def close(self) -> None:
        self._watch.close()
        while self._idle:
            self._idle.pop().connection.close()

    def _check_out(self, access: Access) -> tuple[_Connection, Direct, str]:
        with suppress(IndexError, psycopg.OperationalError):  # None is idle, or the server has closed it.
            return self._start(self._idle.pop(), access)
        connection = connect(self.address)
        try:
            features = Features(*connection.execute(FEATURES_SQL).fetchall()[0])
            return self._start(_Connection(connection, is_pooled(connection), features), access)
        except psycopg.Error as error:
            connection.close()
            raise cannot_connect(self.address, error) from None

    def _start(self, connected: _Connection, access: Access) -> tuple[_Connection, Direct, str]:
        connection, read_only = connected.connection, access == "read"
        if connected.is_pooled:
            transactions: Direct = Pooled(connection, application_name(self.address), read_only=read_only)
        else:
            transactions = Direct(connection, read_only=read_only)
        return connected, transactions, transactions.start()
