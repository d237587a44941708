"""Connections to MySQL and MariaDB. Each session has a new one, since PyMySQL cannot reset what a user has set."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.constants import FIELD_TYPE

from tidebook.connectors.databases.address import Address
from tidebook.connectors.databases.database import Database
from tidebook.connectors.databases.mysql.adapter import MySQL
from tidebook.connectors.databases.pool import Access
from tidebook.errors import Failure, Transient, suggest
from tidebook.task import Site

_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "ssl_disabled", "charset")
_INTEGERS = (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG, FIELD_TYPE.YEAR)
_UNREACHABLE = (1040, 2003, 2006, 2013)
_SETUP = (
    "set time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION', "
    "net_write_timeout = 3600"
)


class MySQLPool:
    def __init__(self, address: Address) -> None:
        self._address = address
        parts = urlsplit(address.url)
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        for name in options.keys() - set(_OPTIONS):
            raise Failure(f"The URL of {address.label} has an unknown option `{name}`.{suggest(name, _OPTIONS)}")
        try:
            port = parts.port or 3306
        except ValueError:
            raise Failure(f"The URL of {address.label} has no valid port. Percent-encode its password.") from None
        self._options = {
            **options,
            **({"ssl_verify_cert": True, "ssl_verify_identity": True} if "ssl_ca" in options else {}),
            "ssl_disabled": options.get("ssl_disabled", "").lower() in ("true", "1"),
            "host": parts.hostname,
            "port": port,
            "user": unquote(parts.username or "") or None,
            "password": unquote(parts.password or "").encode(),
            "database": address.default_schema or None,
            "charset": "utf8mb4",
            "autocommit": True,
            "conv": dict.fromkeys(_INTEGERS, int),  # Arrow parses the rest, a column at a time.
        }

    @contextmanager
    def session(self, site: Site, access: Access) -> Iterator[Database]:
        try:
            connection = self._connect()
        except (pymysql.MySQLError, OSError) as error:
            kind = Transient if error.args[0] in _UNREACHABLE else Failure
            raise kind(f"Cannot connect to {self._address.label}: {error.args[-1]}") from None
        try:
            database = MySQL(connection, self._connect, self._address, site.stop)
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

    def close(self) -> None:
        """Nothing outlives a session."""

    def _connect(self) -> Any:
        return pymysql.connect(**self._options)
