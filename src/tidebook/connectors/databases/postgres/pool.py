"""Connections to PostgreSQL, kept from one unit to the next."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from tidebook.connectors.databases.address import Address
from tidebook.connectors.databases.database import Database
from tidebook.connectors.databases.pool import Access
from tidebook.connectors.databases.postgres.adapter import Postgres
from tidebook.connectors.databases.postgres.bulk import setting_up
from tidebook.errors import Failure, Transient
from tidebook.task import Site

_LASTING = ("authentication", "password", "does not exist", "pg_hba.conf", "permission denied")


class PostgresPool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: deque[psycopg.Connection[Any]] = deque()

    @contextmanager
    def session(self, site: Site, access: Access) -> Iterator[Database]:
        connection, schema = self._take(f"{setting_up(read_only=access == 'read')}, current_schema()")
        try:
            yield Postgres(connection, self._address, schema, site.stop)
        except BaseException:
            connection.close()
            raise
        # Temporary tables and whatever a user's statements have set must not reach the next unit.
        with suppress(psycopg.Error):
            if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                connection.execute("discard all")
                self._idle.append(connection)
                return
        connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self, setup: str) -> tuple[psycopg.Connection[Any], str]:
        with suppress(IndexError, psycopg.OperationalError):  # None is idle, or the server has closed it.
            return self._set_up(self._idle.pop(), setup)
        try:
            defaults = {"connect_timeout": 30, "application_name": "tidebook"}
            options: dict[str, Any] = {**defaults, **psycopg.conninfo.conninfo_to_dict(self._address.url)}
            return self._set_up(psycopg.connect(autocommit=True, prepare_threshold=None, **options), setup)
        except psycopg.Error as error:
            passing = isinstance(error, psycopg.OperationalError) and not any(sign in str(error) for sign in _LASTING)
            raise (Transient if passing else Failure)(f"Cannot connect to {self._address.label}: {error}") from None

    def _set_up(self, connection: psycopg.Connection[Any], setup: str) -> tuple[psycopg.Connection[Any], str]:
        return connection, connection.execute(setup.encode()).fetchall()[0][-1] or "public"
