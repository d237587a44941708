"""Where a connection's database is."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from tidebook.connectors.context import ConnectorContext
from tidebook.engines.spark.choice import spark_of
from tidebook.errors import Failure
from tidebook.times import Duration

SPARK = "Spark"
"""The kind of the warehouse under a Spark compute. No URL gives it."""

_KINDS = {"postgres": "postgresql", "mariadb": "mysql"}
_DRIVEN = ("postgresql", "mysql")
_SUFFIXES = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite"}
_NO_DATABASES = ("http", "https", "s3", "gs", "az", "abfs", "sftp", "file", "")
_URL = re.compile(
    r"(?:[^/?#@]*@)?(?P<hosts>(?:(?:\[[^\]]*\]|[^:@/?#,\[]*+)(?::[0-9]+)?(?:,|(?=[/?]|$)))+?)"
    r"(?:(?P<path>/[^?@]*)(?:\?.*)?|\?[^@]*)?"
)
_LOCK_TIMEOUT = Duration.parse("PT5M")
_PORTS = {"postgresql": 5432, "mysql": 3306}


class Address(NamedTuple):
    kind: str
    """duckdb, sqlite, postgresql, mysql, or the scheme of a SQLAlchemy URL."""
    url: str
    label: str
    """Holds no credentials, and is the same for all spellings of the address."""
    default_schema: str
    path: Path | None = None
    settings: tuple[tuple[str, str], ...] = ()
    """DuckDB's, such as `memory_limit`."""
    lock_timeout: Duration = _LOCK_TIMEOUT
    """How long to wait for a DuckDB file that another program has open."""

    @property
    def is_writable(self) -> bool:
        return self.path is not None or self.kind in (*_DRIVEN, SPARK)

    @property
    def is_absent(self) -> bool:
        """Whether it is a file that has yet to be made. To DuckDB, one of no bytes is not a database."""
        if self.path is None or not self.path.exists():
            return self.path is not None
        return self.kind == "duckdb" and not self.path.stat().st_size


def address_of(context: ConnectorContext, connection: str) -> Address:
    if spark_of(context, connection):
        return Address(SPARK, SPARK, SPARK, "main")
    url = context.connection(connection).url.render(context.scope)
    return context.resources.get(("database address", url), lambda: _parse(url, connection, context.settings.root))


def writable_address_of(context: ConnectorContext, connection: str) -> Address:
    if not (address := address_of(context, connection)).is_writable:
        raise Failure(
            f"Connection `{connection}` can only be the source of a load or a query. "
            "For anything else, Tidebook needs DuckDB, PostgreSQL, MySQL, MariaDB or SQLite."
        )
    return address


def _parse(url: str, connection: str, root: Path) -> Address:
    scheme, separator, rest = url.partition("://")
    if not separator and (kind := _SUFFIXES.get(Path(url).suffix.lower())):
        return _file(kind, url, root)
    kind = scheme.lower() if separator else ""
    if kind in ("duckdb", "sqlite"):
        if not rest.startswith("/") or rest in ("/", "/:memory:"):
            raise Failure(
                f"Connection `{connection}` names no file. Write {kind}:///name.{kind} for a path in the project, "
                "or use four slashes for an absolute one."
            )
        name, _, query = rest[1:].partition("?")
        settings = dict(parse_qsl(query))
        try:
            timeout = Duration.parse(settings.pop("lock_timeout", str(_LOCK_TIMEOUT)))
        except ValueError as error:
            raise Failure(f"Connection `{connection}`, `lock_timeout`: {error}") from None
        return _file(kind, unquote(name), root)._replace(settings=tuple(settings.items()), lock_timeout=timeout)
    if kind in _NO_DATABASES:
        raise Failure(
            f"Connection `{connection}` is not a database. Its URL must start with duckdb://, sqlite://, "
            "postgresql://, mysql:// or the name of a SQLAlchemy dialect."
        )
    family = _KINDS.get(kind.partition("+")[0], kind.partition("+")[0])
    kind = family if family in _DRIVEN else kind
    # The label is shown, so no piece of a password that broke the URL apart may get into it.
    if not (parts := _URL.fullmatch(rest)):
        raise Failure(
            f"Connection `{connection}` has a malformed URL. If its password has punctuation, percent-encode it."
        )
    place, path = parts["hosts"].lower().removesuffix(f":{_PORTS.get(kind)}"), parts["path"] or ""
    default_schema = unquote(path[1:]) if kind == "mysql" else "public"
    return Address(kind, f"{kind}://{rest}", f"{kind}://{place}{path}", default_schema)


def _file(kind: str, name: str, root: Path) -> Address:
    path, root = (root / os.path.expanduser(name)).resolve(), root.resolve()  # noqa: PTH111 (it never raises)
    # Relative, so that a project which is moved keeps its targets.
    label = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return Address(kind, f"{kind}:///{path}", label, "main", path)
