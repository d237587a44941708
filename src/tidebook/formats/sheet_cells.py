"""A sheet's cells as rows of exact text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from tidebook.config.formats import Reading
from tidebook.formats.header import Row
from tidebook.formats.sheet_layout import Layout, format_code
from tidebook.formats.totals import LABEL

_FRACTION = re.compile(r"\s*[-+]?(?:[0-9]{1,3}(?:[.,][0-9]{3})+|[0-9]*)[.,][0-9]+\s*")


class SheetCells:
    """Spells cells as text, and notes on the way what that text no longer shows."""

    def __init__(self, reading: Reading, layout: Layout, first_column: int) -> None:
        self._reading, self._layout, self._first_column = reading, layout, first_column
        self._decimal = reading.decimal or ("," if reading.thousands == "." else ".")
        self._merged: defaultdict[int, list[tuple[range, int]]] = defaultdict(list)
        """By the line that it begins on: the positions of each merged area, and its last line."""
        for (top, left), (bottom, right) in layout.merged:
            if left >= first_column:
                self._merged[top + 1].append((range(left - first_column, right - first_column + 1), bottom + 1))
        self._spans: dict[int, list[range]] = {}
        """By line, the positions that are merged sideways."""
        self.text_numbers: defaultdict[int, set[int]] = defaultdict(set)
        """By position, the lines where text such as 1.10, or a code, looks like a number."""
        self.durations: set[int] = set()
        """The positions that have had one."""

    def rows(self, sheet: Iterable[Sequence[object]]) -> Iterator[Row]:
        """The rows that are not blank. A merged cell's value is repeated in each row that it covers."""
        areas: list[tuple[range, int, str | None]] = []
        for line, values in enumerate(sheet, 1):
            cells = [None if value is None else self._text(value, line, at) for at, value in enumerate(values)]
            is_blank = not any(cells)
            if areas or line in self._merged:
                begun = [(span, last, cells[span[0]]) for span, last in self._merged[line] if span[0] < len(cells)]
                areas = [area for area in areas if area[1] >= line] + begun
                for span, _, value in areas:
                    cells[span[0]] = value
                self._spans[line] = [span for span, _, _ in areas if len(span) > 1]
            if not is_blank and line > (self._reading.skip or 0):
                yield Row(line, cells)

    def spread(self, row: Row) -> Row:
        """Repeats a merged cell's value in each column that it covers, unless it is a heading or labels totals."""
        if not (spans := self._spans.get(row.line)):
            return row
        cells = list(row.cells)
        for span in spans:
            value, covered = cells[span[0]], len(cells[span.start : span.stop])
            if covered < len(cells) and not LABEL.fullmatch(value or ""):
                cells[span.start : span.stop] = [value] * covered
        return Row(row.line, cells)

    def with_one_header(self, rows: list[Row]) -> list[Row]:
        """Joins a header of several rows, such as `Sales` over `Q1` and `Q2` beside a `Region` as high as both."""
        at = next((at for at, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), None)
        if at is None or self._reading.names or not self._spans.get(rows[at].line):
            return rows
        last = max((last for _, last in self._merged[rows[at].line]), default=0)
        levels = [self.spread(row).cells for row in rows[at:] if row.line <= last]
        if len(levels) < 2:
            return rows
        names = [" ".join(dict.fromkeys(filter(None, column))) for column in zip(*levels, strict=True)]
        return [*rows[:at], Row(rows[at + len(levels) - 1].line, names), *rows[at + len(levels) :]]

    def _text(self, value: object, line: int, position: int) -> str | None:
        cell = line - 1, position + self._first_column
        match self._layout.durations.get(cell, value):
            case str() as text:
                if _FRACTION.fullmatch(text) and not (self._reading.decimal or self._reading.thousands):
                    self.text_numbers[position].add(line)
                return text.strip() or None
            case bool():
                return str(value).lower()
            case float() | int() as number:
                if (pattern := self._layout.code_formats.get(cell)) and number >= 0 and number % 1 == 0:
                    self.text_numbers[position].add(line)
                    return format_code(int(number), pattern)
                return format(Decimal(repr(number)), "f").removesuffix(".0").replace(".", self._decimal)
            case datetime() | date() | time():
                return str(value)
            case timedelta() as length:
                self.durations.add(position)
                hours, rest = divmod(abs(length), timedelta(hours=1))
                return f"{'-' if length.days < 0 else ''}{hours}{str(rest)[1:]}"
        return str(getattr(value, "value", value))  # An error cell reads as it is shown, such as #DIV/0!.
