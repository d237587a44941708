"""`nulls` on a table or a query: the database itself turns the listed values into null.

So a value that Arrow cannot hold, such as MySQL's zero date, is never read, and a watermark sees the same nulls as the
destination.
"""

import re
from collections.abc import Collection, Iterable

import pyarrow as pa

from tidebook.engines.session import Session
from tidebook.rows.types import is_number, is_text

_NUMBER = re.compile(r"-?(\d+(\.\d+)?|inf(inity)?)|nan", re.IGNORECASE)
_TIME = re.compile(r"-?(\d+[-:]\d.*|infinity)")
_MIDNIGHT = re.compile(r"( 00:00:00)?(\.0+)?(\+00)?$")


def nulling(session: Session, columns: Iterable[pa.Field], nulls: Collection[str]) -> dict[str, str]:
    """For each column that could hold a listed value, an expression that gives null in its place."""
    expressions = {}
    for column in columns:
        is_untyped = is_text(column.type) or pa.types.is_null(column.type) or session.dialect == "sqlite"
        if spellings := sorted({*(nulls if is_untyped else ()), *_spellings(column.type, nulls)}):
            name, listed = session.quote(column.name), ", ".join(map(session.literal, spellings))
            is_listed = f"{session.spelling(name, column.type)} in ({listed})"
            expressions[column.name] = f"case when {is_listed} then null else {name} end"
    return expressions


def _spellings(kind: pa.DataType, nulls: Collection[str]) -> list[str]:
    """The listed values that a number or a time could be, with any trailing zeros. Other columns keep their indexes."""
    if is_number(kind):
        return [number + zeros for number in filter(_NUMBER.fullmatch, nulls) for zeros in _zeros_after(number)]
    if not pa.types.is_temporal(kind):
        return []
    times = (_MIDNIGHT.sub("", time) for time in filter(_TIME.fullmatch, nulls))
    clocks = (clock for time in times for clock in (time, f"{time} 00:00:00"))
    return [clock + zeros + zone for clock in clocks for zeros in _zeros_after(clock) for zone in ("", "+00")]


def _zeros_after(value: str) -> list[str]:
    return ["", *("." * ("." not in value) + "0" * places for places in range(1, 7))]
