"""The methods and properties that an expression can use. Nothing is ever looked up on a Python object."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple

from tidebook.errors import suggest
from tidebook.templates.time_patterns import format_time, parse_pattern
from tidebook.templates.values import (
    Number,
    Time,
    Value,
    as_integer,
    as_number,
    as_text,
    as_time,
    check_size,
    describe,
    to_json,
)
from tidebook.times import SECOND, Duration, parse_zone, shift, to_datetime, to_instant


def _date(time: Time) -> Time:
    return Time(to_instant(to_datetime(time.instant, time.zone).date(), time.zone), time.zone, "date")


def _in_zone(time: Time, zone: tzinfo) -> Time:
    return Time(time.instant, zone, "business" if time.style == "business" else "iso")


def _move(time: Time, duration: tuple[Duration, int], sign: int) -> Time:
    length, direction = duration
    moved = replace(time, instant=shift(time.instant, length, time.zone, sign * direction))
    return replace(moved, style="business") if time.style == "date" and length.micros else moved


def _duration(value: Value) -> tuple[Duration, int]:
    text = as_text(value)
    if re.fullmatch(r"-?[0-9]+", text):
        raise ValueError(f"`{text}` has no unit. Write a duration such as 'P{text.lstrip('-')}D'.")
    return Duration.parse(text.removeprefix("-")), -1 if text.startswith("-") else 1


def _pattern(value: Value) -> str:
    parse_pattern(as_text(value))
    return as_text(value)


def _list(value: Value) -> list[Value]:
    if not isinstance(value, list):
        raise ValueError(f"{describe(value)} is not a list. Make one from text with `.split(',')`.")
    return value


def _collection(value: Value) -> str | list[Value] | dict[str, Value]:
    return value if isinstance(value, list | dict) else as_text(value)


def _substring(text: str, start: int, end: int | None = None) -> str:
    if not 0 <= start <= (len(text) if end is None else end) <= len(text):
        raise ValueError(f"the positions are outside a text of {len(text)} characters. `.take(n)` accepts any length.")
    return text[start:end]


def _replace(text: str, old: str, new: str) -> str:
    check_size(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _padding(text: str, width: int, fill: str) -> str:
    check_size(width)
    missing = max(width - len(text), 0)
    return (fill * (missing // max(len(fill), 1) + 1))[:missing]


def _join(items: list[Value], separator: str) -> str:
    check_size(len(items) * len(separator))
    return separator.join(map(as_text, items))


def _contains(collection: str | list[Value] | dict[str, Value], item: Value) -> bool:
    if isinstance(collection, list):
        return item in collection or (
            item is not None and as_text(item) in [as_text(x) for x in collection if x is not None]
        )
    return as_text(item) in collection


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "y", "on", "1", "false", "no", "n", "off", "0", ""):
        raise ValueError(f"{describe(text)} is neither true nor false. Use true/false, Y/N or 1/0.")
    return text.lower() in ("true", "yes", "y", "on", "1")


def _round(number: Number, places: int = 0) -> Number:
    rounded = Decimal(number).quantize(Decimal(1).scaleb(-places), context=Context(200, ROUND_HALF_UP))
    return rounded if places > 0 else int(rounded)


def _intdiv(number: Number, divisor: Number) -> int:
    return int(Context(200).divide_int(number, divisor))


class _Method(NamedTuple):
    """A method. `target` and `parameters` convert the values for `run`, and a `target` of None means a time."""

    target: Callable[[Value], object] | None
    run: Callable[..., Any]
    parameters: tuple[Callable[[Value], object], ...] = ()
    optional: int = 0


TIME_PROPERTIES: dict[str, Callable[[Time], Value]] = {
    "date": _date,
    "utc": lambda time: _in_zone(time, UTC),
    "epoch": lambda time: time.instant // SECOND,
    "epochMillis": lambda time: time.instant // 1000,
}

METHODS = {
    "format": _Method(None, lambda time, pattern: format_time(time.instant, time.zone, pattern), (_pattern,)),
    "strftime": _Method(None, lambda time, text: to_datetime(time.instant, time.zone).strftime(text), (as_text,)),
    "plus": _Method(None, lambda time, duration: _move(time, duration, 1), (_duration,)),
    "minus": _Method(None, lambda time, duration: _move(time, duration, -1), (_duration,)),
    "inZone": _Method(None, _in_zone, (lambda name: parse_zone(as_text(name)),)),
    "toUpperCase": _Method(as_text, str.upper),
    "toLowerCase": _Method(as_text, str.lower),
    "capitalize": _Method(as_text, lambda text: text[:1].upper() + text[1:]),
    "trim": _Method(as_text, str.strip),
    "concat": _Method(as_text, str.__add__, (as_text,)),
    "replace": _Method(as_text, _replace, (as_text, as_text)),
    "substring": _Method(as_text, _substring, (as_integer, as_integer), optional=1),
    "padLeft": _Method(as_text, lambda s, n, fill=" ": _padding(s, n, fill) + s, (as_integer, as_text), optional=1),
    "padRight": _Method(as_text, lambda s, n, fill=" ": s + _padding(s, n, fill), (as_integer, as_text), optional=1),
    "take": _Method(as_text, lambda text, n: text[: max(n, 0)], (as_integer,)),
    "takeRight": _Method(as_text, lambda text, n: text[-n:] if n > 0 else "", (as_integer,)),
    "drop": _Method(as_text, lambda text, n: text[max(n, 0) :], (as_integer,)),
    "startsWith": _Method(as_text, str.startswith, (as_text,)),
    "endsWith": _Method(as_text, str.endswith, (as_text,)),
    "indexOf": _Method(as_text, str.find, (as_text,)),
    "lastIndexOf": _Method(as_text, str.rfind, (as_text,)),
    "equalsIgnoreCase": _Method(as_text, lambda text, other: text.casefold() == other.casefold(), (as_text,)),
    "split": _Method(as_text, lambda text, by=None: text.split(by) if text else [], (as_text,), optional=1),
    "contains": _Method(_collection, _contains, (lambda item: item,)),
    "size": _Method(_collection, len),
    "length": _Method(_collection, len),
    "isEmpty": _Method(_collection, lambda collection: not collection),
    "join": _Method(_list, _join, (as_text,)),
    "abs": _Method(as_number, lambda number: number.copy_abs() if isinstance(number, Decimal) else abs(number)),
    "round": _Method(as_number, _round, (as_integer,), optional=1),
    "intdiv": _Method(as_number, _intdiv, (as_number,)),
    "toString": _Method(as_text, str),
    "toInteger": _Method(as_integer, int),
    "toLong": _Method(as_integer, int),
    "toBigDecimal": _Method(as_number, Decimal),
    "toBoolean": _Method(as_text, _boolean),
    "toJson": _Method(to_json, str),
}


def check_call(name: str, constants: Sequence[Value]) -> None:
    """Check a call before any value is known. `constants` has None for each argument that is not a constant."""
    if name in TIME_PROPERTIES:
        raise ValueError(f"`{name}` is not a method. Write `.{name}` with no brackets.")
    if name not in METHODS:
        raise ValueError(f"there is no method `{name}`.{suggest(name, METHODS)}")
    method = METHODS[name]
    most = len(method.parameters)
    if not most - method.optional <= len(constants) <= most:
        count = f"{most - method.optional} or {most}" if method.optional else str(most)
        raise ValueError(f"`{name}` takes {count} argument{'' if count == '1' else 's'}, not {len(constants)}.")
    for convert, constant in zip(method.parameters, constants, strict=False):
        if constant is not None:
            convert(constant)


def call(name: str, target: Value, arguments: Sequence[Value], zone: tzinfo) -> Value:
    method = METHODS[name]
    subject = method.target(target) if method.target else as_time(target, zone)
    result: Value = method.run(subject, *(convert(x) for convert, x in zip(method.parameters, arguments, strict=False)))
    return result
