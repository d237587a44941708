"""The string functions that are evaluated in Python, so that their results keep track of inputs.

Each takes values that are not null, and returns NotImplemented to leave the work to a database.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from tidebook.components.syntax import Unsupported
from tidebook.components.values import (
    NEEDS_ESCAPE,
    Deferred,
    Origin,
    TrackedString,
    as_node,
    as_string,
    check_size,
    is_deferred,
)
from tidebook.errors import Failure

WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""The characters that BigQuery's TRIM removes."""
_SPECIFIER = re.compile(r"%([-+ #0']*[0-9]{0,3}(?:\.[0-9]{1,2})?[a-zA-Z%])")


def format_parts(template: str, arguments: list[Any]) -> Iterator[tuple[str, Any]]:
    """Split a FORMAT pattern into pairs: a specifier without its `%` and its argument, or "" and plain text."""
    parts = _SPECIFIER.split(template)
    if any("%" in text for text in parts[::2]):
        raise Failure("FORMAT has a `%` that starts no specifier. Write `%%` for the sign itself.")
    if (wanted := sum(part != "%" for part in parts[1::2])) != len(arguments):
        raise Failure(f"FORMAT has {wanted} specifiers and {len(arguments)} values for them.")
    remaining = iter(arguments)
    for place, part in enumerate(parts):
        yield (part, next(remaining)) if place % 2 and part != "%" else ("", part)


def format_(template: TrackedString, *arguments: Any) -> Any:
    """BigQuery's FORMAT."""
    # A `%` in an input that was pasted into the pattern is plain text.
    inputs = iter(segment for segment in template.segments if segment.origin is not Origin.CODE)
    outline = "".join(segment.text if segment.origin is Origin.CODE else "\0" for segment in template.segments)
    if outline == "\0":
        return NotImplemented
    strings = []
    for specifier, value in format_parts(outline, list(arguments)):
        if not specifier:
            texts = re.split("(\0)", value)
            strings += [TrackedString((next(inputs),)) if text == "\0" else TrackedString.of(text) for text in texts]
        elif value is None and specifier[-1] not in "tT":
            return None
        elif (string := _formatted(specifier, value)) is NotImplemented:
            return string
        else:
            strings.append(string)
    return TrackedString.join(strings)


def _formatted(specifier: str, value: Any) -> Any:
    if specifier == "T":
        if isinstance(value, Deferred):
            return as_string(value)
        if isinstance(value, TrackedString):
            return TrackedString.of(as_node(value).sql("bigquery"))
        return TrackedString.of(repr(value) if isinstance(value, float) else as_node(value).sql("bigquery"))
    if specifier in ("s", "t") or (specifier in ("d", "i") and isinstance(value, Deferred)):
        return as_string(value)
    if is_deferred(value):
        return NotImplemented
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if specifier[-1] in "dixXo" and not (is_number and value % 1 == 0):
        raise Failure(f"FORMAT's %{specifier} takes a whole number.")
    if not is_number or specifier[-1] not in "dixXofFeEgG" or "'" in specifier:
        raise Unsupported(f"FORMAT's %{specifier} cannot be used here with this value.")
    return TrackedString.of(f"%{specifier}" % (int(value) if specifier[-1] in "dixXo" else value))


def replace(string: TrackedString, old: TrackedString, new: TrackedString) -> Any:
    """BigQuery's REPLACE. If it only escapes an input's quotes, the input's original text is remembered."""
    search = str(old)
    if not search:
        return string
    found = str(string).count(search)
    check_size(len(str(string)) + found * (len(str(new)) - len(search)), found * (len(new.segments) - 1))
    escapes = bool(NEEDS_ESCAPE.fullmatch(search)) and str(new).startswith("\\")
    strings = []
    for segment in string.segments:
        if segment.origin is Origin.CODE:
            strings += [part for text in segment.text.split(search) for part in (new, TrackedString.of(text))][1:]
            continue
        if search in segment.text and escapes and segment.origin in (Origin.VALUE, Origin.COLUMN, Origin.SQL):
            segment = segment._replace(
                text=segment.text.replace(search, str(new)), unescaped=segment.unescaped or segment.text
            )
        elif search in segment.text or (is_deferred(TrackedString((segment,))) and not escapes):
            return NotImplemented
        strings.append(TrackedString((segment,)))
    replaced = TrackedString.join(strings)
    # A match that spans two segments is left to the database.
    return (
        replaced if str(replaced) == str(string).replace(search, str(new)) and not is_deferred(old) else NotImplemented
    )


def of_one_segment(change: Callable[..., str | list[str]]) -> Callable[..., Any]:
    """Lift a function of `str` to a string of one segment. The result has the origin of the argument."""

    def function(string: TrackedString, *more: TrackedString) -> Any:
        if len(string.segments) != 1 or string.segments[0].unescaped or any(map(is_deferred, (string, *more))):
            return NotImplemented
        segment = string.segments[0]
        result = change(segment.text, *map(str, more))
        if isinstance(result, str):
            return TrackedString((segment._replace(text=result),))
        return [TrackedString((segment._replace(text=text),)) for text in result]

    return function


def split(text: str, separator: str = ",") -> list[str]:
    return text.split(separator) if separator else list(text)
