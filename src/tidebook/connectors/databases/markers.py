"""Columns that so far hold only `NA` and the like. They are text, and become null if numbers or dates follow."""

import pyarrow as pa

from tidebook.connectors.databases.columns import by_name, content
from tidebook.connectors.databases.table import Table
from tidebook.connectors.rows import MARKERS, takes_markers


def undecided(table: Table) -> set[str]:
    texts = [column.name for column in content(table.columns) if column.type == pa.string() and not column.metadata]
    if not texts or not table.has_units:
        return set()
    # One row clears most columns, which matters because every unit asks.
    first = table.database.fetch(f"select {table.database.quote_all(texts)} from {table.sql} limit 1")
    pairs = zip(texts, first[0], strict=True) if first else ()
    return {name for name, value in pairs if (value is None or str(value).lower() in MARKERS) and _only(table, name)}


def decide(table: Table, incoming: pa.Schema) -> None:
    """Give each such column the type of its new values, if among those a marker means null."""
    database, existing = table.database, by_name(table.columns)
    for column in incoming:
        old = existing.get(column.name.lower())
        kind = database.stored(column.type) if old and old.type == pa.string() else None
        if old and kind and takes_markers(kind) and old.name in undecided(table):
            table.receipts.forget_checksums()
            database.execute(f"update {table.sql} set {database.quote(old.name)} = null")
            database.retype(table.name, old.with_type(pa.null()), kind)
            table.look()


def _only(table: Table, name: str) -> bool:
    column = table.database.quote(name)
    is_marker = table.database.among(f"lower({column})", MARKERS - {""})
    return not table.has_rows(f"not {is_marker}") and table.has_rows(is_marker)
