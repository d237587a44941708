"""WHERE clauses from filters that may be absent."""

from collections.abc import Collection
from typing import Any


def among(column: str, values: Collection[object] | None) -> tuple[Any, ...]:
    if values is None:
        return "", None
    return (f"{column} IN ({', '.join('?' * len(values))})", *values) if values else ("1 = 0",)


def all_of(*conditions: tuple[Any, ...]) -> tuple[str, list[Any]]:
    """Each condition is SQL followed by its values. One whose value is None is left out."""
    given = [condition for condition in conditions if None not in condition]
    return " AND ".join(sql for sql, *_ in given) or "1 = 1", [value for _, *values in given for value in values]
