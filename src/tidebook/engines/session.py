"""One session with a database, as far as reading needs it."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import ClassVar, TypeAlias
from zoneinfo import ZoneInfo

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.context import ConnectorContext, StopSignal
from tidebook.engines.address import Address
from tidebook.engines.columns import INSTANT
from tidebook.errors import Failure, TidebookError
from tidebook.templates.sql_comparisons import Comparison

Literal: TypeAlias = str | int | float | Decimal | date | None

Access: TypeAlias = typing.Literal["read", "write", "hold"]
"""`hold` is `write` for a session that stays open until the run ends, and passes from thread to thread."""

BATCH_ROWS = 32_768


class Session(ABC):
    driver_errors: tuple[type[Exception], ...]
    times_are_text: ClassVar[bool] = False
    type_names: ClassVar[Sequence[tuple[str, pa.DataType]]] = ()
    """What `typeof` calls text, dates and times with a zone, in a database that has it."""
    zone: ZoneInfo | None = None
    """That of `in_zone`, unless it is UTC."""

    def __init__(self, address: Address, stop: StopSignal) -> None:
        self.label, self.dialect, self.stop = address.label, address.engine.dialect, stop

    @abstractmethod
    def read(self, sql: str, known: pa.Schema | None = None) -> pa.RecordBatchReader:
        """Stream a result. Finish it before the next statement. `known` has the types of the table that is read."""

    def extract(self, sql: str, known: pa.Schema | None = None) -> pa.RecordBatchReader:
        """Like `read`, for a large result that needs neither this session's transaction nor its temporary tables."""
        return self.read(sql, known)

    def with_true_types(
        self, query: str, known: pa.Schema | None, wanted: Mapping[str, pa.DataType]
    ) -> tuple[str, pa.Schema | None]:
        """For databases whose types can belie their values. `wanted` has the destination's, by lower-case name."""
        return query, known

    def first_value(self, source: str, column: str) -> pa.RecordBatchReader:
        """Any one value of a column that is not null."""
        return self.read(f"select {column} from {source} where {column} is not null limit 1")

    @abstractmethod
    def locate(self, table: TableName) -> TableName:
        """The one spelling of a name: with its schema, and in the case of the table if there is one."""

    @abstractmethod
    def columns(self, table: TableName) -> pa.Schema | None:
        """None if there is no such table or view. A column that has had no value yet has the null type."""

    @abstractmethod
    def interrupt(self) -> None:
        """Break off the running statement, from another thread."""

    def explain(self, error: Exception) -> TidebookError:
        return Failure(f"{self.label}: {error}")

    @contextmanager
    def calling_driver(self) -> Iterator[None]:
        try:
            with self.stop.calling(self.interrupt):
                yield
        except self.driver_errors as error:
            self.stop.check()
            raise self.explain(error) from error

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def quote_all(self, names: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(name) for name in names)

    def table_sql(self, table: TableName | str) -> str:
        """A table as it stands in a statement. Text is a name as a user wrote it."""
        table = self.locate(TableName.parse(table)) if isinstance(table, str) else table
        return ".".join(self.quote(part) for part in table if part)

    def literal(self, value: Literal) -> str:
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        if isinstance(value, datetime):
            return f"{'timestamptz' if value.tzinfo else 'timestamp'} '{value.isoformat(' ')}'"
        if isinstance(value, date):
            return f"date '{value}'"
        return "null" if value is None else format(value, "f" if isinstance(value, Decimal) else "")

    def at_least(self, column: str, kind: pa.DataType, number: Decimal) -> str:
        return f"{column} >= {self.literal(number)}"

    def text_time(self, column: str, operator: str, moment: datetime) -> str:
        """Compare ISO 8601 text with a time: with its instant if the text has an offset, or else its wall clock."""
        has_offset = " or ".join(f"substr({column}, 12) like '{pattern}'" for pattern in ("%Z", "%+%", "%-%"))
        instant = f"{self.cast(column, INSTANT)} {operator} {self.literal(moment.astimezone(UTC))}"
        wall = f"{self.cast(column, pa.timestamp('us'))} {operator} {self.literal(moment.replace(tzinfo=None))}"
        return f"(case when {has_offset} then {instant} else {wall} end)"

    def cast(self, value: str, kind: pa.DataType) -> str:
        """To text, a date or a timestamp."""
        names = {pa.string(): "varchar", pa.date32(): "date", pa.timestamp("us"): "timestamp", INSTANT: "timestamptz"}
        return f"cast({value} as {names[kind]})"

    def spelling(self, column: str, kind: pa.DataType) -> str:
        """A value as the database writes it, as text that compares exactly."""
        return self.cast(column, pa.string())

    def replacing(self, query: str, columns: pa.Schema, changes: Mapping[str, str]) -> str:
        """The query with expressions in place of some of its columns."""
        if not changes:
            return query
        selected = ((f"{changes[name]} as " if name in changes else "") + self.quote(name) for name in columns.names)
        return f"select {', '.join(selected)} from ({query}\n) q"

    def operand_types(self, sql: str, comparisons: Sequence[Comparison]) -> list[pa.DataType | None]:
        """The type of what each comparison of a statement compares with a time, or None if it is not known."""
        return [None] * len(comparisons)

    # Time zones

    @contextmanager
    def in_zone(self, zone: ZoneInfo) -> Iterator[None]:
        """Run a user's SQL in a zone. All else runs in UTC, so that no checksum or stored value depends on one."""
        if zone.key == "UTC":
            yield
            return
        self._use_zone(zone)
        try:
            yield
        except BaseException:
            with suppress(TidebookError):  # The session may be lost, or its transaction aborted.
                self._use_zone(None)
            raise
        self._use_zone(None)

    def _use_zone(self, zone: ZoneInfo | None) -> None:
        self.zone = zone

    def localized(self, sql: str) -> str:
        """A user's statement as it must be written in the zone of `in_zone`, where no setting does that."""
        return sql

    def zoned_columns(self, query: str) -> pa.Schema | None:
        """The columns of a result that are instants, where the driver would report them as times with no zone."""
        return None


class Pool(ABC):
    """Opens the sessions on one database. A run has one pool for each database, and all its threads share it."""

    def __init__(self, address: Address, root: Path) -> None:
        """`root` is the project's folder, where relative paths in the URL start."""
        self.address, self.root = address, root

    @abstractmethod
    def session(self, context: ConnectorContext, access: Access) -> AbstractContextManager[Session]:
        """Open a session, which is a `Database` if the engine is writable. With `read`, it must refuse every change."""

    def close(self) -> None:  # noqa: B027 (many pools keep nothing)
        """Release whatever is kept between sessions."""
