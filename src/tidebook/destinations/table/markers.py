"""Columns that so far hold only `NA`, `""` and the like. They are text, and become null if numbers or dates follow."""

import pyarrow as pa

from tidebook.destinations.table.table import Table
from tidebook.engines.columns import by_name, content
from tidebook.rows.inference.patterns import NULL_MARKERS
from tidebook.rows.types import takes_markers, widen


def undecided(table: Table, real_text: set[str]) -> set[str]:
    """Columns that are found to hold other text are added to `real_text`, and those in it are not looked at again."""
    texts = [column.name for column in content(table.columns) if column.type == pa.string() and not column.metadata]
    if not (texts := [name for name in texts if name not in real_text]) or not table.has_units:
        return set()
    database, found = table.database, set()
    first = database.fetch(f"select {database.quote_all(texts)} from {table.sql} limit 1")  # It clears most columns.
    for name, value in zip(texts, first[0], strict=True) if first else ():
        is_marker = database.among(f"lower({database.quote(name)})", NULL_MARKERS)
        if (value is not None and str(value).lower() not in NULL_MARKERS) or table.has_rows(f"not {is_marker}"):
            real_text.add(name)
        elif table.has_rows(is_marker):
            found.add(name)
    return found


def decide(table: Table, incoming: pa.Schema) -> None:
    """Give each such column the type of its new values, if among those a marker means null."""
    database, existing = table.database, by_name(table.columns)
    for column in incoming:
        old = existing.get(column.name.lower())
        kind = database.stored(column.type) if old and old.type == pa.string() else None
        if old and kind and kind not in (old.type, pa.null()) and old.name in undecided(table, set()):
            is_empty = f"{database.quote(old.name)} = ''"  # That means null only among times.
            if not takes_markers(kind) or (not pa.types.is_temporal(kind) and table.has_rows(is_empty)):
                widen(old.name, old.type, kind)  # Fails unless text holds the new values.
                continue
            table.receipts.forget_checksums()
            database.execute(f"update {table.sql} set {database.quote(old.name)} = null")
            database.retype(table.name, old.with_type(pa.null()), kind)
            table.look()
