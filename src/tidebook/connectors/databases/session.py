"""One session with a database, as far as reading needs it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from typing import ClassVar, TypeAlias

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.errors import Failure, TidebookError
from tidebook.task import StopSignal

Literal: TypeAlias = str | int | float | Decimal | date | None

BATCH_ROWS = 32_768


class Session(ABC):
    dialect: str
    """As sqlglot names it."""
    label: str
    """Names the database in messages."""
    stop: StopSignal

    driver_errors: tuple[type[Exception], ...]
    times_are_text: ClassVar[bool] = False

    @abstractmethod
    def read(self, sql: str, known: pa.Schema | None = None) -> pa.RecordBatchReader:
        """Stream a result. Finish it before the next statement. `known` has the types of the table that is read."""

    def extract(self, sql: str, known: pa.Schema | None = None) -> pa.RecordBatchReader:
        """Like `read`, for a large result that needs neither this session's transaction nor its temporary tables."""
        return self.read(sql, known)

    def with_true_types(
        self, query: str, known: pa.Schema | None, numbers: Collection[str]
    ) -> tuple[str, pa.Schema | None]:
        """For databases whose types can belie their values. `numbers` names, in lower case, those wanted as such."""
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
        """Compare a column of ISO 8601 text with a time in UTC. Text with no offset is taken as UTC."""
        return f"cast({column} as timestamptz) {operator} {self.literal(moment)}"
