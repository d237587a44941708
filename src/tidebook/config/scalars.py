"""Scalar types that several config sections share."""

import re
from typing import Annotated, Any, TypeAlias
from zoneinfo import ZoneInfo

from tidebook.config.model import Parsed
from tidebook.times import Duration, parse_zone


def parse_integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        raise ValueError(f"`{text}` is not a whole number.")
    return int(text)


def parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"`{text}` is neither true nor false. Write one of those.")
    return text.lower() == "true"


def at_least(minimum: int) -> Parsed:
    def parse(text: str) -> int:
        if (number := parse_integer(text)) < minimum:
            raise ValueError(f"{number} is too small. The minimum is {minimum}.")
        return number

    return Parsed(parse, ("integer",))


def _parse_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", text):
        raise ValueError(f"`{text}` cannot be a name. Use up to 100 letters, digits, `_`, `-` and `.`.")
    return text


def _parse_variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        raise ValueError(f"`{text}` cannot be used in `${{…}}`. Use letters, digits and `_`.")
    return text


def _parse_length(text: str) -> Duration:
    if not (duration := Duration.parse(text)):
        raise ValueError("The duration must be longer than zero.")
    return duration


def _parse_wait(text: str) -> Duration:
    if (duration := Duration.parse(text)).months:
        raise ValueError(f"`{text}` counts months or years. For minutes, put a T first, as in PT10M. Else give days.")
    return duration


def _parse_limit(text: str) -> Duration:
    return _parse_length(text) and _parse_wait(text)


Count: TypeAlias = Annotated[int, at_least(0)]
Positive: TypeAlias = Annotated[int, at_least(1)]
Name: TypeAlias = Annotated[str, Parsed(_parse_name)]
Variable: TypeAlias = Annotated[str, Parsed(_parse_variable)]
Zone: TypeAlias = Annotated[ZoneInfo, Parsed(parse_zone)]
Period: TypeAlias = Annotated[Duration, Parsed(Duration.parse)]
Length: TypeAlias = Annotated[Duration, Parsed(_parse_length)]
Wait: TypeAlias = Annotated[Duration, Parsed(_parse_wait)]
TimeLimit: TypeAlias = Annotated[Duration, Parsed(_parse_limit)]

JSON_TREE = object()
Json: TypeAlias = Annotated[Any, JSON_TREE]
"""Any YAML value, as dicts, lists, Text templates, numbers, booleans and None. See `render_json`."""
