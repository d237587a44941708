"""The little that differs between the databases that can hold a ledger. All other ledger code is shared SQL.

There is no ORM, because importing one takes longer than a whole run with nothing to do.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeAlias, TypeVar

from tidebook.errors import TidebookError
from tidebook.times import Instant

P = ParamSpec("P")
T = TypeVar("T")


class LedgerError(TidebookError):
    """The ledger cannot be read or written."""


class Database(ABC):
    """One connection that a run's threads take turns on. Writing transactions exclude each other, across runners."""

    ID: ClassVar[str]
    """The column type of a generated primary key."""

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._in_transaction = False
        self.now: Instant = 0
        """The database's clock at the start of the current transaction."""

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        """Run a statement whose values stand as `?`. One that only reads needs no transaction."""
        with self._turn:
            return self._execute(sql, values)

    def send(self, sql: str, *values: Any) -> None:
        """Run a statement of a writing transaction that gives no rows. It may travel with the commit."""
        self.rows(sql, *values)

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def insert(self, table: str, **columns: Any) -> int:
        marks = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks}) RETURNING id"
        return int(self.value(sql, *columns.values()))

    def transact(self, work: Callable[[], T], *, write: bool, lane: str | None = None) -> T:
        """A writer that keeps to a `lane` need not wait for writers in other lanes, where the database allows."""
        with self._turn:
            if self._in_transaction:
                return work()
            self.now = self._begin(write, lane)
            self._in_transaction = True
            try:
                result = work()
                self.commit() if write else self._execute("COMMIT", ())
            except BaseException:
                self._rollback()
                raise
            finally:
                self._in_transaction = False
            return result

    def commit(self) -> None:
        self._execute("COMMIT", ())

    @abstractmethod
    def _execute(self, sql: str, values: tuple[Any, ...]) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def _begin(self, write: bool, lane: str | None) -> Instant: ...

    @abstractmethod
    def _rollback(self) -> None: ...

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def make_room(self) -> None:
        """Create what must exist before the first table can."""

    def allow_replication(self, tables: Iterable[str]) -> None:  # noqa: B027 (SQLite needs nothing)
        """Do what these tables need in a database whose changes are streamed elsewhere."""

    @abstractmethod
    def time_sql(self, instant: str) -> str:
        """SQL for an instant as a timestamp in UTC that people can read."""

    @abstractmethod
    def json_sql(self, document: str, *path: str) -> str:
        """SQL for the text at a path of plain names in a JSON object, or null."""

    @abstractmethod
    def json_entries_sql(self, document: str) -> str:
        """SQL for a table of a JSON object's entries, as `key` and `value`."""

    @abstractmethod
    def read_only(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run a user's query, refusing any change."""

    @abstractmethod
    def flush(self) -> None:
        """Make what is committed survive a power cut, where a commit alone does not."""

    @abstractmethod
    def close(self) -> None: ...


class Repository:
    """One part of the ledger."""

    def __init__(self, db: Database) -> None:
        self.db = db


B = TypeVar("B", bound=Repository)


def writes(method: Callable[Concatenate[B, P], T]) -> Callable[Concatenate[B, P], T]:
    """The method is one transaction, or part of its caller's."""
    return _transacted(method, write=True)


def reads(method: Callable[Concatenate[B, P], T]) -> Callable[Concatenate[B, P], T]:
    """The method sees one consistent state."""
    return _transacted(method, write=False)


def _transacted(method: Callable[Concatenate[B, P], T], write: bool) -> Callable[Concatenate[B, P], T]:
    @wraps(method)
    def call(book: B, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return book.db.transact(lambda: method(book, *args, **kwargs), write=write)

    return call


Condition: TypeAlias = tuple[Any, ...]
"""Part of a WHERE clause, followed by its values. With a value of None it is a filter that was not given."""


def one_of(column: str, values: Collection[object] | None) -> Condition:
    if values is None:
        return "", None
    return (f"{column} IN ({', '.join('?' * len(values))})", *values) if values else ("1 = 0",)


def all_of(*conditions: Condition) -> tuple[str, list[Any]]:
    """Join the conditions that were given into a WHERE clause and its values."""
    given = [condition for condition in conditions if None not in condition]
    return " AND ".join(sql for sql, *_ in given) or "1 = 1", [value for _, *values in given for value in values]
