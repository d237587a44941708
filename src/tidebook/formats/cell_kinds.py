"""Classifies cells roughly, to tell a header from a row of data. Column types are inferred in rows/inference."""

import re
from collections import Counter
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+(]?[$€£]? ?[0-9][0-9.,' ]*[%)]?")
YEAR = re.compile(r"(19|20)[0-9]{2}")

_DATE = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}([ T].*)?")
_NO_VALUE = ("NA", "N/A", "NULL")
_PATTERNS = {
    "email": re.compile(r"[^@\s]+@[^@\s.]+\.[^@\s]+"),
    "address": re.compile(r"(\w+://|www\.|/\w+/)\S+"),
    "hash": re.compile(r"[0-9a-fA-F-]{16,}"),
    "flag": re.compile(r"true|false", re.IGNORECASE),
}
_USUAL_NAME = re.compile(
    r"(\w+_)?(id|key|name|code|type|kind|title|label|text|value|word|term|description|comment|notes?|status|state|city"
    r"|country|region|category|class|group|tag|field|column|source|target|from|to|user|parent|iso|sku|abbr|other)",
    re.IGNORECASE,
)
_MAX_CODE_LENGTH = 60
_VALUES_COMPARED = 9
"""How many values decide the pattern of their column."""


def kind_of(cell: str | None) -> str | None:
    """Classify a cell as `date`, `number` or `text`. Return None if it has no value."""
    if not cell or cell.upper() in _NO_VALUE:
        return None
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def looks_like_data(first: Sequence[str | None], others: Sequence[Sequence[str | None]]) -> bool:
    """Whether the first row resembles the rows below it more than it resembles column names.

    A pattern that names never have, such as an email address, is strong evidence. Among plain words, a repeated value
    counts only if nothing suggests a header.
    """
    columns = [
        (cell, values)
        for position, cell in enumerate(first)
        if cell
        and (values := [value for row in others if position < len(row) and kind_of(value := row[position] or "")])
    ]
    patterns = [
        (_pattern(cell), _majority_pattern([_pattern(value) for value in values[:_VALUES_COMPARED]]))
        for cell, values in columns
    ]
    named = [own is None and usual is not None for own, usual in patterns]
    alike = sum(
        own is not None and own == usual and (not YEAR.fullmatch(cell) or all(map(YEAR.fullmatch, values)))
        for (own, usual), (cell, values) in zip(patterns, columns, strict=True)
    )
    if alike or any(named):
        return alike > sum(named) and not named[0]
    if any(_USUAL_NAME.fullmatch(cell) or _differs_in_case(cell, values) for cell, values in columns):
        return False
    return any(cell in values or _are_abbreviations([cell, *values]) for cell, values in columns)


def _pattern(cell: str) -> str | None:
    """Describe the form of a value. Return None for plain words, which could be a column name."""
    if (kind := kind_of(cell)) != "text":
        return kind
    if known := next((name for name, pattern in _PATTERNS.items() if pattern.fullmatch(cell)), None):
        return known
    if len(cell) > _MAX_CODE_LENGTH or sum(map(str.isdigit, cell)) < 2:
        return None
    return re.sub(r"[A-Z][A-Za-z]*", "A", re.sub(r"[0-9]+", "9", cell))  # AB-123 and 12 Mar 2024 become A-9 and 9 A 9.


def _majority_pattern(patterns: Sequence[str | None]) -> str | None:
    pattern, count = Counter(patterns).most_common(1)[0]
    return pattern if count * 2 > len(patterns) else None


def _differs_in_case(cell: str, values: Sequence[str]) -> bool:
    """Whether a cell's letter case differs from all the values', as `name` does above `Ann` and `Bo`."""
    return (cell.islower(), cell.isupper()) not in {(value.islower(), value.isupper()) for value in values}


def _are_abbreviations(cells: Sequence[str]) -> bool:
    """Whether the cells are short upper-case codes of one length, such as DE, FR and IT."""
    return len(cells) > 2 and len(cells[0]) <= 3 and all(len(c) == len(cells[0]) and c.isupper() for c in cells)
