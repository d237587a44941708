"""Copying a ledger from SQLite to PostgreSQL."""

from collections.abc import Iterator
from typing import Any

from tidebook.errors import UsageError
from tidebook.ledger.database import Database
from tidebook.ledger.postgres import Postgres

_PAGE_ROWS = 10_000


def copy_ledger(source: Database, target: Database) -> int:
    """Copy every table in one transaction, and return the number of rows. The source is locked, and not changed."""
    assert isinstance(target, Postgres)
    return source.transact(lambda: target.transact(lambda: _copy(source, target), write=True), write=True)


def _copy(source: Database, target: Postgres) -> int:
    names = (
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name <> 'ledger_version'"
    )
    tables = [name for (name,) in source.rows(names) if target.has_table(name)]
    if any(target.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in tables):
        raise UsageError("That ledger is not empty. Name another database, or another schema with `?schema=NAME`.")
    last_ids = dict(source.rows("SELECT name, seq FROM sqlite_sequence"))
    for table in tables:
        columns = [name for (name,) in source.rows("SELECT name FROM pragma_table_info(?)", table)]
        target.bulk_load(table, columns, _read_table(source, table), last_ids.get(table))
    target.rows("DELETE FROM notes WHERE owner = 'views'")  # The next run then creates the views.
    return sum(source.value(f"SELECT count(*) FROM {table}") for table in tables)


def _read_table(source: Database, table: str) -> Iterator[tuple[Any, ...]]:
    last = 0
    while page := source.rows(f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY 1 LIMIT ?", last, _PAGE_ROWS):
        yield from (row[1:] for row in page)
        last = page[-1][0]
