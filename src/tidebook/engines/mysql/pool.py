"""Connections to MySQL and MariaDB. Each session has a new one, since PyMySQL cannot reset what a user has set."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pymysql

from tidebook.context import ConnectorContext
from tidebook.engines.address import Address
from tidebook.engines.database import Database
from tidebook.engines.mysql.adapter import MySQL
from tidebook.engines.mysql.connecting import Connector
from tidebook.engines.session import Access, Pool

_SETUP = (
    "set time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION', "
    "net_write_timeout = 3600"
)


class MySQLPool(Pool):
    def __init__(self, address: Address, root: Path) -> None:
        super().__init__(address, root)
        self._connect = Connector(address, root).connect

    @contextmanager
    def session(self, context: ConnectorContext, access: Access) -> Iterator[Database]:
        connection = self._connect()
        try:
            database = MySQL(connection, self._connect, self.address, context)
            database.execute(_SETUP)
            # A stricter level locks the gaps between receipts, so loads of different tables would deadlock.
            mode = "read only" if access == "read" else "isolation level read committed"
            database.execute(f"set session transaction {mode}")
            yield database
        finally:
            if connection._result:  # PyMySQL would try to read the rest of a result that was abandoned.
                connection._result.unbuffered_active = False
            with suppress(pymysql.MySQLError):
                connection.close()
