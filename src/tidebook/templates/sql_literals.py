"""How a value is written in SQL outside quotes.

Text and times become plain strings, which the database converts to the type of whatever they meet. So `'5'` suits
an integer column and `'007'` a text one. A type is chosen here only where that conversion would fail or round.
"""

import re
from dataclasses import replace
from decimal import Decimal

from tidebook.sql.lexer import Lexer
from tidebook.templates.values import SqlName, Time, Value, is_number, to_text

_CANONICAL_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_COUNT_BEFORE = re.compile(r"\b(limit|offset|top|fetch (first|next)|limit \S+ ?,) ?$", re.IGNORECASE)
_ARITHMETIC_BEFORE = re.compile(r"[-+*/%] ?$")
_ARITHMETIC_AFTER = re.compile(r"\s*([+*%]|-(?![->])|/(?!\*))")
_ORDER_BEFORE = re.compile(r"(<=?|(?<![-<=>])>=?|\bbetween|\bbetween \S+ and) ?$", re.IGNORECASE)
_ORDER_AFTER = re.compile(r"\s*(<(?!>)|>)")
_TYPE_BEFORE = re.compile(r"\b(date|timestamp|timestamptz|datetime|time zone) ?$", re.IGNORECASE)
_IN_BEFORE = re.compile(r"\bin ?(\()? ?$", re.IGNORECASE)
_COLUMN_BEFORE = re.compile(r"(\bselect|,) ?$", re.IGNORECASE)
_COLUMN_AFTER = re.compile(r"\s+as\b", re.IGNORECASE)
_TIME_TYPES = {"date": "DATE", "business": "TIMESTAMP", "iso": "TIMESTAMPTZ"}


def bare_literal(value: Value, lexer: Lexer, before: str, after: str) -> str:
    """`before` and `after` are the code on either side."""
    if isinstance(value, list):
        return _list(value, lexer, before)
    in_arithmetic = _ARITHMETIC_BEFORE.search(before) or _ARITHMETIC_AFTER.match(after)
    literal = time_string(value, lexer, before, after) if isinstance(value, Time) else _literal(value, lexer)
    if isinstance(value, Time) and in_arithmetic and lexer.typed_times and not _TYPE_BEFORE.search(before):
        return f"{_TIME_TYPES[value.style]} {literal}"
    if isinstance(value, str) and (number := _CANONICAL_NUMBER.fullmatch(value)):
        # DuckDB rounds '1.5' to 2 before it compares it with an integer column.
        would_round = number[2] and (_ORDER_BEFORE.search(before) or _ORDER_AFTER.match(after))
        if in_arithmetic or would_round or _COUNT_BEFORE.search(before):
            literal = value
    # `1-${n}` must not become a comment, and a cast or a power binds tighter than the sign.
    if literal.startswith("-") and (before[-1:] not in " (,[" or after.lstrip().startswith(("::", "^", "**"))):
        return f"({literal})"
    return literal


def time_string(time: Time, lexer: Lexer, before: str, after: str) -> str:
    """With no offset where the database would refuse one, unless the string is itself a column of the result."""
    is_column = _COLUMN_BEFORE.search(before) and _COLUMN_AFTER.match(after)
    drops_offset = time.style == "iso" and not lexer.time_offsets and not is_column
    return lexer.string(str(replace(time, style="business") if drops_offset else time))


def quoted_name(value: Value, lexer: Lexer) -> str:
    if value is None or value == "":
        raise ValueError("a name cannot be empty or null.")
    quote = lexer.name_quotes[0]
    parts = value.parts if isinstance(value, SqlName) else (value,)
    return ".".join(quote + lexer.escape_name(_text(part), quote) + quote for part in parts)


def _list(values: list[Value], lexer: Lexer, before: str) -> str:
    after_in = _IN_BEFORE.search(before)
    if values:
        items = ", ".join(_literal(value, lexer) for value in values)
    elif after_in and lexer.no_rows:
        items = lexer.no_rows  # With NULL in its place, `not in` would match no row.
    else:
        raise ValueError(
            "the list is empty, which SQL cannot say here. After `in`, but not `not in`, write `${ids ?: [null]}`."
        )
    return f"({items})" if (after_in and not after_in[1]) or before.endswith("-") else items


def _literal(value: Value, lexer: Lexer) -> str:
    if isinstance(value, SqlName):
        return quoted_name(value, lexer)
    if value is None or isinstance(value, bool):
        return to_text(value).upper()
    if isinstance(value, Time):
        return time_string(value, lexer, "", "")
    if is_number(value) and Decimal(str(value)).is_finite():
        return to_text(value)
    return lexer.string(_text(value))


def _text(value: Value) -> str:
    text = to_text(value)
    if "\0" in text:
        raise ValueError("the value holds a NUL character, which cannot stand here.")
    return text
