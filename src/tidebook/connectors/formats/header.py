"""Finding a table's header among its first rows, under whatever title a person put above it."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from tidebook.connectors.formats.input import Input
from tidebook.connectors.formats.limits import check_columns
from tidebook.errors import Failure

SAMPLE = 60
"""How many rows are looked at. Types are not decided here: they hold for the whole file."""

_NUMBER = re.compile(r"[-+(]?[$€£]? ?[0-9][0-9.,' ]*[%)]?")
_DATE = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}([ T].*)?")
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_LONGEST_PREAMBLE = 10
_NO_VALUE = ("NA", "N/A", "NULL")


class Row(NamedTuple):
    line: int
    cells: Sequence[str | None]

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is filled."""
        extent = len(self.cells)
        while extent and not self.cells[extent - 1]:
            extent -= 1
        return extent


class Header(NamedTuple):
    cells: tuple[str, ...]
    """A column with no name has an empty cell."""

    @property
    def names(self) -> list[str]:
        return [cell or f"column_{position}" for position, cell in enumerate(self.cells, 1)]

    def is_repeated_by(self, cells: Sequence[str | None]) -> bool:
        """In a single column, a value may well equal the name."""
        pairs = zip_longest(self.cells, cells, fillvalue="")
        return len(self.cells) > 1 and all(name.lower() == _name(cell).lower() for name, cell in pairs)


def find_header(source: Input, rows: Sequence[Row]) -> tuple[Header, int]:
    """The header, and how many of the rows it and its title take up. No row may be blank."""
    if source.reading.names:
        return Header(source.reading.names), 0
    position = 0
    if source.reading.skip is None:
        position = _below_title(source.name, rows)
        _check_is_header(source.name, rows[position], rows[position + 1 :])
    if position:
        source.site.log.info(f"{source.name}: took line {rows[position].line} as the header, below a title.")
    header = Header(tuple(map(_name, rows[position].cells)))
    check_columns(len(header.cells), source.name)
    seen = set()
    for name in header.names:
        if name.lower() in seen:
            raise Failure(
                f"{source.name} has two columns named `{name}` on line {rows[position].line}. "
                f"Name the columns yourself with `names` and `skip: {rows[position].line}`."
            )
        seen.add(name.lower())
    return header, position + 1


def _name(cell: str | None) -> str:
    return (cell or "").lstrip("\ufeff").strip()


def _kind(cell: str | None) -> str | None:
    if not cell or cell.upper() in _NO_VALUE:
        return None
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def _most(verdicts: Sequence[bool]) -> bool:
    return sum(verdicts) * 2 > len(verdicts)


def _is_names(row: Row) -> bool:
    kinds = (_kind(cell) for cell in row.cells if cell and not _YEAR.fullmatch(cell))
    return row.extent > 1 and all(kind == "text" for kind in kinds)


def _heads_values(row: Row, below: Sequence[Row]) -> bool:
    """Whether a word in the row stands above a column of numbers or dates."""
    return any(_kind(cell) == "text" and _are_values(below, position) for position, cell in enumerate(row.cells))


def _are_values(rows: Sequence[Row], position: int) -> bool:
    kinds = filter(None, (_kind(row.cells[position]) for row in rows if position < len(row.cells)))
    return next(kinds, "text") != "text" and "text" not in kinds


def _ends_preamble(above: Sequence[Row], row: Row, below: Sequence[Row], *, apart: bool) -> bool:
    """Whether columns of numbers or dates begin only under this row, as they do under lines like `Account;DE123`."""
    if not (apart or (1 < len(above) <= _LONGEST_PREAMBLE and len(below) > 1)) or not _is_names(row):
        return False
    if Header(tuple(map(_name, above[0].cells))).is_repeated_by(row.cells):
        return False
    begun = sum(
        bool(cell) and _are_values(below, position) and _kind(cell) == "text" and not _are_values(above[1:], position)
        for position, cell in enumerate(row.cells)
    )
    return begun >= (1 if apart else 2)


def _below_title(name: str, rows: Sequence[Row]) -> int:
    extents, widest = [row.extent for row in rows], 0
    for position in range(1, len(rows)):
        row, below = rows[position], rows[position + 1 :]
        widest = max(widest, extents[position - 1])
        apart = row.line > rows[position - 1].line + 1
        if extents[position] > widest and _is_names(row):
            fitting = [widest < extent <= extents[position] for extent in extents[position + 1 :]]
            if not (_most(fitting) if below else apart and widest == 1):
                continue
            if _is_clearly_title(rows[:position], row, below):
                return position
        elif not _ends_preamble(rows[:position], row, below, apart=apart):
            continue
        raise Failure(
            f"{name}: line {rows[0].line} could be the header, or a title above the header on line {row.line}. "
            f"Set `skip: {row.line - 1}` to pass over a title, or else `skip: 0`, and check `separator`."
        )
    return 0


def _is_clearly_title(title: Sequence[Row], header: Row, below: Sequence[Row]) -> bool:
    if all((row.cells[0] or "").startswith("#") for row in title):
        return True
    wide = [row for row in title if row.extent > 1]
    if len(wide) > 2 or (wide and _is_names(wide[0]) and _heads_values(wide[0], wide[1:])):
        return False  # It may be a table of its own.
    if header.line > title[-1].line + 1:
        return True
    if not wide and len(title[-1].cells) >= header.extent:
        return True  # A spreadsheet pads a title with separators.
    return all(row.extent * 2 <= header.extent for row in title) and _heads_values(header, below)


def _check_is_header(name: str, row: Row, below: Sequence[Row]) -> None:
    if row.extent == 1 < len(row.cells) and _most([other.extent > 2 for other in below]):
        raise Failure(
            f"{name}: line {row.line} looks like a title, and no header was found under it. "
            "Set `skip` to the number of lines above the header."
        )
    values = [cell for cell in row.cells if cell and _kind(cell) in ("number", "date") and not _YEAR.fullmatch(cell)]
    pairs = zip(map(_kind, row.cells), map(_kind, below[0].cells if below else ()), strict=False)
    if values and all(first == second for first, second in pairs if first and second):
        raise Failure(
            f"{name}: line {row.line} looks like data and not a header, since it has `{values[0]}`. If the file has no "
            f"header, list its columns under `names`. Else set `skip` to the number of lines above the header."
        )
