"""The values of a procedure's variables. A string remembers which of its parts came from an input."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from sqlglot import exp

from tidebook.components.syntax import Node, Unsupported

MARK = f"late_{os.urandom(6).hex()}_"
MARKER = re.compile(rf"{MARK}[0-9]+_")
"""Stands, while a procedure is exported, for what is known only when it is called."""

NAMES = re.compile(r"|-?[0-9.]+|[\w.]+( *, *[\w.]+)*|\w+(-\w+)+\.\w+\.\w+")
"""What an input may put outside quotes: a number, or names with commas between them."""
NEEDS_ESCAPE = re.compile(r"""['"`\\\r\n]""")

_LONGEST = 2**24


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


class Piece(NamedTuple):
    text: str
    origin: Origin = Origin.CODE
    input: str = ""
    unescaped: str | None = None
    """The text before the component escaped it itself."""


@dataclass(frozen=True)
class String:
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, text: str, origin: Origin = Origin.CODE, input: str = "") -> Self:
        return cls((Piece(text, origin, input),))

    @classmethod
    def join(cls, strings: Iterable["String"]) -> Self:
        pieces: list[Piece] = []
        for piece in (piece for string in strings for piece in string.pieces):
            if pieces and piece.origin is pieces[-1].origin is Origin.CODE:
                piece = Piece(pieces.pop().text + piece.text)
            pieces.append(piece)
        if sum(len(piece.text) for piece in pieces) > _LONGEST:
            raise Unsupported(f"A string has grown past the limit of {_LONGEST:,} characters.")
        return cls(tuple(pieces))

    def __str__(self) -> str:
        return "".join(piece.text for piece in self.pieces)


class Late(NamedTuple):
    """A value, other than a string, that an exported procedure works out when it is called."""

    marker: str


def is_late(value: Any) -> bool:
    return isinstance(value, Late) or (isinstance(value, String) and bool(MARKER.search(str(value))))


def as_string(value: Any) -> String:
    """As BigQuery casts it, which writes a whole float with no `.0`."""
    match value:
        case String():
            return value
        case Late():
            return String.of(value.marker)
        case bool():
            return String.of(str(value).lower())
        case float():
            return String.of(repr(value).removesuffix(".0"))
        case Decimal():
            return String.of(re.sub(r"(\.[0-9]*[1-9])0+$|\.0+$", r"\1", format(value, "f")))
        case datetime():
            return String.of(str(value).replace("+00:00", "+00"))
        case list():
            parts = (part for item in value for part in (String.of(", "), as_string(item)))
            return String.join([String.of("["), *list(parts)[1:], String.of("]")])
    return String.of("NULL" if value is None else str(value))


def as_node(value: Any) -> Node:
    match value:
        case String():
            return exp.Literal.string(str(value))
        case Late():
            return exp.column(value.marker)
        case float():
            return exp.cast(exp.Literal.string(repr(value)), "double")
        case bool():
            return exp.Boolean(this=value)
        case int() | Decimal():
            number = exp.Literal.number(format(value, "f" if isinstance(value, Decimal) else ""))
            return exp.paren(number) if value < 0 else number
        case datetime():
            return exp.cast(exp.Literal.string(value.isoformat(" ")), "timestamptz" if value.tzinfo else "datetime")
        case list():
            return exp.Array(expressions=[*map(as_node, value)])
        case dict():
            fields = (exp.PropertyEQ(this=exp.to_identifier(name), expression=as_node(value[name])) for name in value)
            return exp.Struct(expressions=[*fields])
    return exp.convert(value)


def as_kind(value: Any, kind: str | None) -> Any:
    """A number in the declared type of its variable, where that loses nothing."""
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        if kind == "FLOAT64" and (not isinstance(value, int) or float(value) == value):
            return float(value)
        if kind == "INT64" and value % 1 == 0:
            return int(value)
    return value


def derive(result: Any, sources: list[Any]) -> Any:
    """What a database gave back for an expression of these values."""
    if isinstance(result, list):
        return [derive(item, sources) for item in result]
    if isinstance(result, dict):
        return {name.lower(): derive(item, sources) for name, item in result.items()}
    if not isinstance(result, str):
        return result
    suspects = [piece for piece in _pieces(sources) if _is_suspect(piece)]
    for piece in suspects:
        if piece.origin is Origin.MIXED or (piece.origin is not Origin.DERIVED and NEEDS_ESCAPE.search(piece.text)):
            return String.of(result, Origin.MIXED, piece.input)
    return String.of(result, Origin.DERIVED, suspects[0].input) if suspects else String.of(result)


def _is_suspect(piece: Piece) -> bool:
    if piece.origin in (Origin.VALUE, Origin.COLUMN):
        return not NAMES.fullmatch(piece.text)
    return piece.origin in (Origin.DERIVED, Origin.MIXED)


def _pieces(values: Iterable[Any]) -> Iterator[Piece]:
    for value in values:
        if isinstance(value, String):
            yield from value.pieces
        elif isinstance(value, list | dict):
            yield from _pieces(value.values() if isinstance(value, dict) else value)
