"""The interface to the database that holds a ledger, and helpers for the SQL that all such databases share.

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
    """One connection, shared by a run's threads. Write transactions are serialized, also across runners."""

    ID: ClassVar[str]
    """The column type of a generated primary key."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self._in_transaction = False
        self.now: Instant = 0
        """The database's clock at the start of the current transaction."""

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        """Run a statement with `?` placeholders, and return its rows. A single read needs no transaction."""
        with self._mutex:
            return self._execute(sql, values)

    def send(self, sql: str, *values: Any) -> None:
        """Run a statement that returns no rows, in a write transaction. It may be batched with the commit."""
        self.rows(sql, *values)

    def value(self, sql: str, *values: Any) -> Any:
        """The first column of a query's first row, or None."""
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def insert(self, table: str, **columns: Any) -> int:
        """Insert a row, and return its generated id."""
        marks = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks}) RETURNING id"
        return int(self.value(sql, *columns.values()))

    def transact(self, work: Callable[[], T], *, write: bool, lane: str | None = None) -> T:
        """Call `work` in a transaction, or as part of the one that is open.

        A `lane` names a set of rows that no other lane touches. On PostgreSQL, writers in different lanes do not wait
        for each other.
        """
        with self._mutex:
            if self._in_transaction:
                return work()
            self.now = self._begin(write, lane)
            self._in_transaction = True
            try:
                result = work()
                if write:
                    self.commit()
                else:
                    self._execute("COMMIT", ())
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
    def create_schema(self) -> None:
        """Create the schema for the ledger's tables, if the database has schemas."""

    def allow_replication(self, tables: Iterable[str]) -> None:  # noqa: B027 (SQLite needs nothing)
        """Keep these tables writable in a database that uses logical replication."""

    @abstractmethod
    def time_sql(self, instant: str) -> str:
        """SQL that converts an instant to a timestamp in UTC."""

    @abstractmethod
    def json_sql(self, document: str, *path: str) -> str:
        """SQL for the text at a path of plain names in a JSON object, or null."""

    @abstractmethod
    def json_entries_sql(self, document: str) -> str:
        """SQL for a table of a JSON object's entries, as `key` and `value`."""

    @abstractmethod
    def read_only(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run a user's query, refusing any change. Returns its column names and rows."""

    @abstractmethod
    def flush(self) -> None:
        """Make what is committed survive a power cut, where a commit alone does not."""

    @abstractmethod
    def close(self) -> None: ...


class Repository:
    """The queries of one subject in the ledger."""

    def __init__(self, db: Database) -> None:
        self.db = db


R = TypeVar("R", bound=Repository)


def writes(method: Callable[Concatenate[R, P], T]) -> Callable[Concatenate[R, P], T]:
    """Run a repository's method in a write transaction, or in its caller's."""
    return _transactional(method, write=True)


def reads(method: Callable[Concatenate[R, P], T]) -> Callable[Concatenate[R, P], T]:
    """Run a repository's method in a read transaction, so that its queries see one snapshot."""
    return _transactional(method, write=False)


def _transactional(method: Callable[Concatenate[R, P], T], write: bool) -> Callable[Concatenate[R, P], T]:
    @wraps(method)
    def call(repository: R, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return repository.db.transact(lambda: method(repository, *args, **kwargs), write=write)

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
