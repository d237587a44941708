"""Finding a table's header among its first rows, under whatever title a person put above it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tidebook.config.model import EMPTY
from tidebook.config.shaping import OWN_COLUMNS
from tidebook.errors import Failure
from tidebook.formats.cell_kinds import YEAR, is_like_the_others, kind_of
from tidebook.formats.input import Input
from tidebook.formats.limits import check_columns
from tidebook.formats.questions import Answer

SAMPLE = 60
"""How many rows are looked at. Types are not decided here: they hold for the whole file."""

_LONGEST_PREAMBLE = 10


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
    notices: Mapping[str, str] = EMPTY
    """What the user should know about a column, by its name."""

    @property
    def names(self) -> list[str]:
        """A name that comes again is numbered."""
        names: list[str] = []
        seen: Counter[str] = Counter()
        for position, cell in enumerate(self.cells, 1):
            name = cell or f"column_{position}"
            seen[name.lower()] += 1
            names.append(name if seen[name.lower()] == 1 else f"{name}_{seen[name.lower()]}")
        return names

    def is_repeated_by(self, cells: Sequence[str | None]) -> bool:
        """In a single column, a value may well equal the name."""
        pairs = zip_longest(self.cells, cells, fillvalue="")
        return len(self.cells) > 1 and all(name.lower() == _name(cell).lower() for name, cell in pairs)

    def comes_again(self, source: Input, line: int, cells: Sequence[str | None]) -> bool:
        """Whether a row repeats the header, as in joined files. Raises Failure if it has the names in another order."""
        if _name(cells[0]).lower() in map(str.lower, self.cells) and sum(map(bool, self.cells)) > 1:
            own, other = ([_name(cell).lower() for cell in row if cell] for row in (self.cells, cells))
            if own != other and sorted(own) == sorted(other):
                raise Failure(
                    f"{source.name}: line {line} has the columns' names in another order, so values would load "
                    "into the wrong columns. If files were joined, load them one by one; else check `names`."
                )
            return self.is_repeated_by(cells)
        return False


def find_header(source: Input, rows: Sequence[Row]) -> tuple[Header, int]:
    """The header, and how many of the rows it and its title take up. No row may be blank.

    It asks at most one question, since each has `skip` in its answers.
    """
    if source.reading.names:
        return Header(source.reading.names), 0
    position, is_clear = _below_title(rows) if source.reading.skip is None else (0, True)
    row = rows[position]
    check_columns(len(row.cells), source.name)
    if source.reading.skip is None and (missing := _missing_header(source, rows, position)):
        return _ask_for_names(source, rows, *missing)
    header = Header(tuple(map(_name, row.cells)))
    numbered = {name: cell for name, cell in zip(header.names, header.cells, strict=True) if cell and cell != name}
    if twice := _unclear_name(source, header, numbered):
        names = _distinct(header.names[: max(other.extent for other in rows[position:])])
        source.ask(
            f"line {row.line} has two columns named `{twice}`, and it matters which is which",
            Answer({"names": names, "skip": row.line}, "to name them, or use names of your own"),
        )
        return Header(tuple(names)), position + 1
    if not is_clear:
        _ask_about_title(source, rows, position)
    elif position:
        source.context.log.info(f"{source.name}: took line {row.line} as the header, below a title.")
    notices = {name: f"The header has `{cell}` again, which is loaded as `{name}`." for name, cell in numbered.items()}
    return header._replace(notices=notices), position + 1


def _name(cell: str | None) -> str:
    return (cell or "").lstrip("\ufeff").strip()


def _unclear_name(source: Input, header: Header, numbered: Mapping[str, str]) -> str | None:
    """A name that the header has twice, where numbering the later one would be a guess."""
    name, count = Counter(map(str.lower, header.names)).most_common(1)[0]
    if count > 1:
        return name
    job = source.context.load
    # The table or the job means one of them. The other must not take its place, or load in plain beside it.
    meant = {name.lower() for name in (*source.known, *job.encrypt, *job.derive, *(job.key))}
    return next((cell for name, cell in numbered.items() if cell.lower() in meant and name.lower() not in meant), None)


def _distinct(names: Sequence[str]) -> list[str]:
    found: dict[str, str] = {}
    for name in names:
        while name.lower() in found:
            name += "_"
        found[name.lower()] = name
    return list(found.values())


def _missing_header(source: Input, rows: Sequence[Row], position: int) -> tuple[int, str] | None:
    """If there seems to be no header: the position of the first row of data, and why it looks like that."""
    row, below = rows[position], rows[position + 1 :]
    if row.extent == 1 and _most([other.extent > 2 for other in below]):
        return next(at for at, other in enumerate(rows) if other.extent > 2), "only a title stands above it"
    values = [cell for cell in row.cells if cell and kind_of(cell) in ("number", "date") and not YEAR.fullmatch(cell)]
    pairs = zip(map(kind_of, row.cells), map(kind_of, below[0].cells if below else ()), strict=False)
    if values and all(first == second for first, second in pairs if first and second):
        return position, f"it has {source.show(values[0])}"
    header = Header(tuple(map(_name, row.cells)))
    expected = _expected_names(source, row.extent)
    if not {*map(str.lower, header.names)}.isdisjoint(map(str.lower, (*expected, *source.context.load.columns))):
        return None
    below = [other for other in below if not header.is_repeated_by(other.cells)]
    if is_like_the_others(row.cells, [other.cells for other in below]):
        return position, "it is like the rows below it"
    # A smaller file of another shape is more likely an error message, and is refused as one later.
    if expected and (len(below) > 1 or row.extent == len(expected) > 1) and not _heads_values(row, below):
        return position, "it has none of the names that the columns are known by"
    return None


def _expected_names(source: Input, width: int) -> list[str]:
    """The destination's columns that came from the source, or else those of the job if it declares as many."""
    job = source.context.load
    added = {*map(str.lower, job.derive), *OWN_COLUMNS}
    known, declared = ([name for name in names if name.lower() not in added] for names in (source.known, job.columns))
    return known or (declared if len(declared) == width else [])


def _ask_for_names(source: Input, rows: Sequence[Row], position: int, reason: str) -> tuple[Header, int]:
    line, lengths = rows[position].line, Counter(len(row.cells) for row in rows[position:])
    width = max(row.extent for row in rows[position:] if len(row.cells) == lengths.most_common(1)[0][0])
    names, purpose = _expected_names(source, width), "if the file has no header and those are its columns"
    if len(names) != width:
        names, purpose = Header(("",) * width).names, "(or names of your own) if the file has no header"
    answers = [Answer({"names": names} | ({"skip": line - 1} if position else {}), purpose)]
    if _is_usable(rows[position:]):
        answers.append(Answer({"skip": line - 1}, "if that line is the header"))
    source.ask(f"line {line} looks like data and not a header, since {reason}", *answers)
    return Header(tuple(names)), position


def _ask_about_title(source: Input, rows: Sequence[Row], position: int) -> None:
    answers = [Answer({"skip": rows[position].line - 1}, "to pass over a title")]
    if _is_usable(rows):
        answers.append(Answer({"skip": 0}, "to load it all"))
    elif position == len(rows[0].cells) == 1 and not _heads_values(rows[1], rows[2:]):
        answers.append(Answer({"separator": "none"}, "if the file has one column"))
    source.ask(
        f"line {rows[0].line} could be the header, or a title above the header on line {rows[position].line}", *answers
    )


def _is_usable(rows: Sequence[Row]) -> bool:
    """Whether the first row, as a header, would fit all the others."""
    return all(row.extent <= len(rows[0].cells) and len(row.cells) >= rows[0].extent for row in rows)


def _most(verdicts: Sequence[bool]) -> bool:
    return sum(verdicts) * 2 > len(verdicts)


def _is_names(row: Row) -> bool:
    kinds = (kind_of(cell) for cell in row.cells if cell and not YEAR.fullmatch(cell))
    return row.extent > 1 and all(kind == "text" for kind in kinds)


def _heads_values(row: Row, below: Sequence[Row]) -> bool:
    """Whether a word in the row stands above a column of numbers or dates."""
    return any(kind_of(cell) == "text" and _are_values(below, position) for position, cell in enumerate(row.cells))


def _are_values(rows: Sequence[Row], position: int) -> bool:
    kinds = filter(None, (kind_of(row.cells[position]) for row in rows if position < len(row.cells)))
    return next(kinds, "text") != "text" and "text" not in kinds


def _ends_preamble(above: Sequence[Row], row: Row, below: Sequence[Row], *, apart: bool) -> bool:
    """Whether columns of numbers or dates begin only under this row, as they do under lines like `Account;DE123`."""
    if not (apart or (1 < len(above) <= _LONGEST_PREAMBLE and len(below) > 1)) or not _is_names(row):
        return False
    if Header(tuple(map(_name, above[0].cells))).is_repeated_by(row.cells):
        return False
    begun = sum(
        bool(cell) and _are_values(below, position) and kind_of(cell) == "text" and not _are_values(above[1:], position)
        for position, cell in enumerate(row.cells)
    )
    return begun >= (1 if apart else 2)


def _below_title(rows: Sequence[Row]) -> tuple[int, bool]:
    """The likeliest position of the header, and whether all that stands above it clearly is a title."""
    extents, widest = [row.extent for row in rows], 0
    for position in range(1, len(rows)):
        row, below = rows[position], rows[position + 1 :]
        widest = max(widest, extents[position - 1])
        apart = row.line > rows[position - 1].line + 1
        if extents[position] > widest and _is_names(row):
            fitting = [widest < extent <= extents[position] for extent in extents[position + 1 :]]
            if _most(fitting) if below else apart and widest == 1:
                return position, _is_clearly_title(rows[:position], row, below)
        elif _ends_preamble(rows[:position], row, below, apart=apart):
            return position, False
    return 0, True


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
