"""Connects to MySQL and MariaDB."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT, CR, FIELD_TYPE

from tidebook.context import ConnectorContext
from tidebook.engines.address import Address
from tidebook.engines.database import Database
from tidebook.engines.mysql import tls
from tidebook.engines.mysql.adapter import MySQL
from tidebook.engines.session import Access, Pool
from tidebook.errors import Failure, TidebookError, Transient, suggest

_IGNORED = ("charset", "reconnect")
"""Text is always UTF-8, and a lost connection is a matter for `retry`."""
_OPTIONS = ("unix_socket", *tls.OPTIONS, *_IGNORED)
_INTEGERS = (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG, FIELD_TYPE.YEAR)
_UNREACHABLE_CODES = (1040, 2003, 2006, 2013)
_SETUP = (
    "set time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION', "
    "net_write_timeout = 3600"
)


class MySQLPool(Pool):
    """Opens a new connection for each session, since PyMySQL cannot reset what a user has set."""

    def __init__(self, address: Address, root: Path) -> None:
        super().__init__(address, root)
        self._connect = _Connector(address, root).connect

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


class _Connector:
    """Opens connections to one database. The paths in its URL start at `root`."""

    def __init__(self, address: Address, root: Path) -> None:
        self._label, parts = address.label, urlsplit(address.url)
        options = [(self._known_option(name), value) for name, value in parse_qsl(parts.query, keep_blank_values=True)]
        try:
            port = parts.port or address.engine.default_port
        except ValueError:
            raise Failure(f"The URL of {self._label} has no valid port. Percent-encode its password.") from None
        self._settings = {
            "host": parts.hostname,
            "port": port,
            "unix_socket": dict(options).get("unix_socket"),
            "user": unquote(parts.username or "") or None,
            "password": unquote(parts.password or "").encode(),
            "database": address.default_schema or None,
            "charset": "utf8mb4",
            "autocommit": True,
            "conv": dict.fromkeys(_INTEGERS, int),  # Arrow parses the rest, a column at a time.
        }
        wanted = tls.parse_options(options, self._label)
        self._context = self._create_tls_context(wanted, root)
        self._uses_tls = None if wanted.mode == tls.Mode.PREFERRED else wanted.mode != tls.Mode.DISABLED
        """None while it is open whether the server has TLS."""

    def connect(self) -> Any:
        security = {"ssl": self._context} if self._uses_tls else {"ssl_disabled": self._uses_tls is False}
        try:
            connection = pymysql.connect(**self._settings, **security)
        except (pymysql.MySQLError, OSError) as error:
            raise self._translate_error(error) from None
        if self._uses_tls is None:  # Left to choose, PyMySQL reads all of the system's CAs for each connection.
            self._uses_tls = bool(connection.server_capabilities & CLIENT.SSL)
        return connection

    def _known_option(self, name: str) -> str:
        if (known := tls.lookup(name, _OPTIONS)) is None:
            raise Failure(f"The URL of {self._label} has an unknown option `{name}`.{suggest(name, _OPTIONS)}")
        return known

    def _create_tls_context(self, wanted: tls.Tls, root: Path) -> ssl.SSLContext:
        # Tidebook can be installed without the extra that sets this bound, beside any PyMySQL.
        if wanted.mode >= tls.Mode.REQUIRED and pymysql.VERSION < (1, 2):
            raise Failure(
                f"The URL of {self._label} asks for TLS, and PyMySQL before 1.2 would go on without it if the server "
                "had none. Run: pip install --upgrade pymysql"
            )
        try:
            return wanted.context(root)
        except OSError as error:
            files = ", ".join(filter(None, (wanted.ca, wanted.certificate, wanted.key)))
            raise Failure(
                f"Cannot use the TLS files in the URL of {self._label} ({files}): {error.strerror}. `ssl-ca` is the "
                "server's CA, and `ssl-cert` and `ssl-key` are yours. All are PEM files with no passphrase."
            ) from None

    def _translate_error(self, error: Exception) -> TidebookError:
        start, cause = f"Cannot connect to {self._label}", getattr(error, "original_exception", None)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Failure(
                f"{start}: its certificate is not trusted ({cause.verify_message.rstrip('.')}). Give the server's CA "
                "as `ssl-ca`, and use the host name that is on the certificate."
            )
        if error.args[0] == CR.CR_SSL_CONNECTION_ERROR:
            return Failure(f"{start}: its URL asks for TLS, and the server has none.")
        return (Transient if error.args[0] in _UNREACHABLE_CODES else Failure)(f"{start}: {error.args[-1]}")
