"""The strings of a procedure. Each remembers which of its parts came from an input."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, Self

from sqlglot import exp

from tidebook.components.syntax import Node, Unsupported

SAFE_UNQUOTED = re.compile(r"|-?[0-9.]+|[\w.]+( *, *[\w.]+)*|\w+(-\w+)+\.\w+\.\w+")
"""What an input may put outside quotes: a number, or names with commas between them."""
NEEDS_ESCAPE = re.compile(r"""['"`\\\r\n]""")

_LONGEST = 2**24
_MOST_PIECES = 2**16


class Origin(Enum):
    CODE = auto()
    """The component's own text."""
    SQL = auto()
    """An input that is meant as code: a StringSql, or one of a Selection's options."""
    VALUE = auto()
    COLUMN = auto()
    DERIVED = auto()
    """The result of a function of an input. Any quotes in it are the component's."""
    MIXED = auto()
    """Likewise, but the input had quotes too, so there is no telling whose they are."""


class Segment(NamedTuple):
    text: str
    origin: Origin = Origin.CODE
    input: str = ""
    unescaped: str | None = None
    """The text before the component escaped it itself."""


@dataclass(frozen=True)
class TrackedString:
    pieces: tuple[Segment, ...]

    def __post_init__(self) -> None:
        check_size(sum(len(piece.text) for piece in self.pieces), len(self.pieces))

    @classmethod
    def of(cls, text: str, origin: Origin = Origin.CODE, input: str = "") -> Self:
        return cls((Segment(text, origin, input),))

    @classmethod
    def join(cls, strings: Iterable["TrackedString"]) -> Self:
        pieces: list[Segment] = []
        for origin, alike in groupby((piece for string in strings for piece in string.pieces), attrgetter("origin")):
            run = list(alike)
            pieces += [Segment("".join(piece.text for piece in run))] if origin is Origin.CODE else run
        return cls(tuple(pieces))

    def __str__(self) -> str:
        return "".join(piece.text for piece in self.pieces)


def check_size(characters: int, pieces: int) -> None:
    if characters > _LONGEST or pieces > _MOST_PIECES:
        raise Unsupported(f"A string has grown past the limit of {_LONGEST:,} characters or {_MOST_PIECES:,} inputs.")


def track_result(result: Any, sources: list[Any]) -> Any:
    """What a database gave back for an expression of these values."""
    if isinstance(result, list):
        return [track_result(item, sources) for item in result]
    if isinstance(result, dict):
        return {name.lower(): track_result(item, sources) for name, item in result.items()}
    if not isinstance(result, str):
        return result
    suspects = [piece for piece in _pieces(sources) if _is_suspect(piece)]
    for piece in suspects:
        if piece.origin is Origin.MIXED or (piece.origin is not Origin.DERIVED and NEEDS_ESCAPE.search(piece.text)):
            return TrackedString.of(result, Origin.MIXED, piece.input)
    return TrackedString.of(result, Origin.DERIVED, suspects[0].input) if suspects else TrackedString.of(result)


def _is_suspect(piece: Segment) -> bool:
    if piece.origin in (Origin.VALUE, Origin.COLUMN):
        return not SAFE_UNQUOTED.fullmatch(piece.text)
    return piece.origin in (Origin.DERIVED, Origin.MIXED)


def _pieces(values: Iterable[Any]) -> Iterator[Segment]:
    for value in values:
        if isinstance(value, TrackedString):
            yield from value.pieces
        elif isinstance(value, list | dict):
            yield from _pieces(value.values() if isinstance(value, dict) else value)


MARKER_PREFIX = f"late_{os.urandom(6).hex()}_"
MARKER = re.compile(rf"{MARKER_PREFIX}[0-9]+_")
"""Stands for one while the procedure is written."""


class Deferred(NamedTuple):
    """One that is not a string."""

    marker: str


def is_deferred(value: Any) -> bool:
    return isinstance(value, Deferred) or (isinstance(value, TrackedString) and bool(MARKER.search(str(value))))


def as_string(value: Any) -> TrackedString:
    """As BigQuery casts it, which writes a whole float with no `.0`."""
    match value:
        case TrackedString():
            return value
        case Deferred():
            return TrackedString.of(value.marker)
        case bool():
            return TrackedString.of(str(value).lower())
        case float():
            return TrackedString.of(repr(value).removesuffix(".0"))
        case Decimal():
            return TrackedString.of(re.sub(r"(\.[0-9]*[1-9])0+$|\.0+$", r"\1", format(value, "f")))
        case datetime():
            return TrackedString.of(str(value).replace("+00:00", "+00"))
        case list():
            parts = (part for item in value for part in (TrackedString.of(", "), as_string(item)))
            return TrackedString.join([TrackedString.of("["), *list(parts)[1:], TrackedString.of("]")])
    return TrackedString.of("NULL" if value is None else str(value))


def as_node(value: Any) -> Node:
    match value:
        case TrackedString():
            return exp.Literal.string(str(value))
        case Deferred():
            return exp.column(value.marker)
        case float():
            return exp.cast(exp.Literal.string(repr(value)), "double")
        case bool():
            return exp.Boolean(this=value)
        case int() | Decimal():
            number = exp.Literal.number(format(value, "f" if isinstance(value, Decimal) else ""))
            number.meta["exact"] = isinstance(value, Decimal)  # Written in a statement, it would be a float.
            return exp.paren(number) if value < 0 else number
        case datetime():
            return exp.cast(exp.Literal.string(value.isoformat(" ")), "timestamptz" if value.tzinfo else "datetime")
        case timedelta():
            return exp.Interval(this=exp.Literal.string(value // timedelta.resolution), unit=exp.var("MICROSECOND"))
        case list():
            return exp.Array(expressions=[*map(as_node, value)])
        case dict():
            fields = (exp.PropertyEQ(this=exp.to_identifier(name), expression=as_node(value[name])) for name in value)
            return exp.Struct(expressions=[*fields])
    return exp.convert(value)


def to_declared_type(value: Any, kind: str | None) -> Any:
    """A number in the declared type of its variable, where that loses nothing."""
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        if kind == "FLOAT64" and (not isinstance(value, int) or float(value) == value):
            return float(value)
        if kind == "INT64" and value % 1 == 0:
            return int(value)
    return value
