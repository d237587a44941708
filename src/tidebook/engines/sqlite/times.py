"""SQLite keeps times as text, in any of ISO 8601's spellings. A function of ours turns each into an instant."""

import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import pyarrow as pa

from tidebook.sql.statements import split
from tidebook.templates.sql_comparisons import Comparison
from tidebook.times import to_instant


def add_time_function(connection: sqlite3.Connection) -> None:
    connection.create_function("_tidebook_instant", 2, _instant, deterministic=True)


def text_time(column: str, operator: str, moment: datetime) -> str:
    offset = (moment.utcoffset() or timedelta()) // timedelta.resolution
    return f"_tidebook_instant({column}, {offset}) {operator} {to_instant(moment, UTC)}"


def operand_types(sql: str, comparisons: Sequence[Comparison]) -> list[pa.DataType | None]:
    """Text, except in a definition that outlasts the session: other programs lack our function."""
    words = split(sql, "sqlite")[0].words
    lasts = words[0] in ("create", "alter") and not (
        words[0] == "create" and "table" in words[:3] and "select" in words
    )
    return [None if lasts else pa.string() for _ in comparisons]


def _instant(text: Any, offset: int) -> int | None:
    """`offset`, in microseconds, is for text that has none."""
    return None if text is None else to_instant(datetime.fromisoformat(text), timezone(offset * timedelta.resolution))
