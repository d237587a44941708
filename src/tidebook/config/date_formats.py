"""Compiling a `date_format`, such as dd/MM/yyyy, to a regular expression with a named group for each field."""

import re
from functools import lru_cache
from typing import Annotated, TypeAlias

from tidebook.config.model import Parsed
from tidebook.templates.time_patterns import literal_text, parse_pattern, split_pattern

MONTH_NAME = r"(?P<name>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
MONTH_NAME += r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
ZONE = r"(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)"

_NUMBERS = {"M": "month", "d": "day", "H": "hour", "h": "hour", "m": "minute", "s": "second"}
_FIELDS = {
    **dict.fromkeys(("y", "yyyy", "uuuu"), r"(?P<year>\d{4})"),
    "yy": r"(?P<year>\d\d)",
    **dict.fromkeys(("MMM", "MMMM"), MONTH_NAME),
    **dict.fromkeys(("E", "EE", "EEE", "EEEE"), WEEKDAY),
    **dict.fromkeys(("X", "XX", "XXX", "xx", "xxx", "Z", "z"), ZONE),
    **{"S" * digits: r"(?P<fraction>\d{1,9})" for digits in range(1, 10)},
    "a": "(?P<half>[AP]M)",
}


@lru_cache(maxsize=64)
def date_expression(pattern: str) -> str:
    """The regular expression for a pattern. Raises ValueError if dates cannot be parsed with it.

    The expression treats all digits alike, so it matches the shape of a value as it does the value.
    """
    parse_pattern(pattern)
    tokens = split_pattern(pattern)
    # Two fields with nothing between them can be separated only by their width.
    packed = bool(re.search(r"([yuMdHhms])(?!\1)[yuMdHhms]", re.sub("'[^']*'|MMM+", " ", pattern)))
    expression = "".join(_token_expression(token, packed) for token in tokens)
    fields = re.findall(r"\(\?P<(\w+)>", expression.replace("<name>", "<month>"))
    if len(set(fields)) < len(fields) or not {"year", "month"} <= set(fields):
        raise ValueError(f"`{pattern}` needs a year and a month, and each field only once, as in dd/MM/yyyy.")
    return expression


def _token_expression(token: str, packed: bool) -> str:
    if token in _FIELDS:
        return _FIELDS[token]
    if token[0] in _NUMBERS:
        return rf"(?P<{_NUMBERS[token[0]]}>\d{{{2 if packed else 1},2}})"
    if token[0].isascii() and token[0].isalpha():
        raise ValueError(f"Dates cannot be parsed with `{token}`. Use y, M, d, E, H, h, a, m, s, S and X.")
    literal = literal_text(token)
    if re.search("[0-9]", literal):
        raise ValueError(f"`{literal}` has digits. Write the letters of their fields, such as HH:mm:ss.")
    return re.escape(literal)


def _parse(text: str) -> str:
    date_expression(text)
    return text


DateFormat: TypeAlias = Annotated[str, Parsed(_parse)]
