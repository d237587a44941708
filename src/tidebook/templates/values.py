"""The values that an expression can have, and their conversions to text, numbers and times."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Literal, TypeAlias

from tidebook.times import Instant, iso, parse_time, to_datetime, to_instant

MAX_TEXT_LENGTH = 10_000_000

NUMBER = re.compile(r"[-+]?[0-9]{1,100}(\.[0-9]{1,100})?")
"""Text that counts as a number. Exponents do not, since `12e3` is more often a code."""


@dataclass(frozen=True, slots=True)
class Time:
    """An instant that reads as `2018-01-01T00:00:00Z` (iso), `2018-01-01 00:00:00` (business) or `2018-01-01`."""

    instant: Instant
    zone: tzinfo
    style: Literal["iso", "business", "date"] = "iso"

    def __str__(self) -> str:
        if self.style == "iso":
            return iso(self.instant, self.zone)
        wall = to_datetime(self.instant, self.zone).replace(tzinfo=None)
        return str(wall.date() if self.style == "date" else wall)


class SqlName(str):
    """The name of a table or column. Outside quotes in SQL it is written as a name, not as a string."""

    parts: tuple[str, ...]

    def __new__(cls, *parts: str) -> "SqlName":
        quoted = ('"' + part.replace('"', '""') + '"' if re.search(r'[."]', part) else part for part in parts)
        name = super().__new__(cls, ".".join(quoted))
        name.parts = parts
        return name

    def __getnewargs__(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.parts


Value: TypeAlias = "bool | int | Decimal | float | str | Time | list[Value] | dict[str, Value] | None"
Number: TypeAlias = int | Decimal


def to_value(obj: object, zone: tzinfo) -> Value:
    """Convert a cell or a decoded reply. Dates and times with no offset are read in `zone`."""
    match obj:
        case None | bool() | int() | Decimal() | float() | str() | Time():
            return obj
        case date() if not 1 < obj.year < 9999:
            return str(obj)  # Placeholder dates for "never" would overflow when moved between zones.
        case datetime():
            return Time(to_instant(obj, zone), zone, "iso" if obj.tzinfo else "business")
        case date():
            return Time(to_instant(obj, zone), zone, "date")
        case Mapping():
            return {str(key): to_value(item, zone) for key, item in obj.items()}
        case list() | tuple():
            return [to_value(item, zone) for item in obj]
        case bytes() | bytearray() | memoryview():
            return obj.hex()
    return str(obj)


def to_text(value: Value) -> str:
    """Write text and times as they are, and everything else as JSON."""
    return str(value) if isinstance(value, str | Time) else to_json(value)


def to_json(value: Value) -> str:
    match value:
        case Decimal():
            return format(value, "f") if abs(value.adjusted()) <= 1000 else str(value)
        case list():
            return f"[{','.join(map(to_json, value))}]"
        case dict():
            return "{" + ",".join(f"{to_json(key)}:{to_json(item)}" for key, item in value.items()) + "}"
    return json.dumps(str(value) if isinstance(value, Time) else value, ensure_ascii=False)


def describe(value: Value) -> str:
    """Describe a value for an error. Text is shown whole or not at all, because half a secret would not be masked."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a record"
    if isinstance(value, str):
        return f"the text `{value}`" if len(value) <= 80 else f"a text of {len(value)} characters"
    return f"the time {value}" if isinstance(value, Time) else to_text(value)


def is_number(value: Value) -> bool:
    return isinstance(value, int | Decimal | float) and not isinstance(value, bool)


def is_numeric(value: Value) -> bool:
    """Whether a value is a number, or text that can be read as one."""
    return is_number(value) or (isinstance(value, str) and bool(NUMBER.fullmatch(value)))


def as_number(value: Value) -> Number:
    if not is_numeric(value) or not (number := Decimal(str(value))).is_finite():
        raise ValueError(f"{describe(value)} is not a number.")
    if abs(number.adjusted()) > 1000:
        raise ValueError("the number has more than the limit of 1000 digits.")
    return int(number) if number.as_tuple().exponent == 0 else number


def as_integer(value: Value) -> int:
    number = as_number(value)
    if number != int(number):
        raise ValueError(f"{describe(value)} is not a whole number. Use `.round()` or `.intdiv(1)` to make it one.")
    return int(number)


def as_text(value: Value) -> str:
    """Like `to_text`, but null is an error."""
    if value is None:
        raise ValueError("the value is null. Give it a default with `?:`, as in `${name ?: ''}`.")
    return to_text(value)


def as_time(value: Value, zone: tzinfo) -> Time:
    if isinstance(value, Time):
        return value
    if not isinstance(value, str):
        raise ValueError(f"{describe(value)} is not a date or time.")
    parsed = parse_time(value)
    if not isinstance(parsed, datetime):
        return Time(to_instant(parsed, zone), zone, "date")
    return Time(to_instant(parsed, zone), parsed.tzinfo or zone, "iso" if parsed.tzinfo else "business")


def check_size(characters: int) -> None:
    if characters > MAX_TEXT_LENGTH:
        raise ValueError(f"the result would be longer than the limit of {MAX_TEXT_LENGTH:,} characters.")
