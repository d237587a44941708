"""Totals and notes under a table, which would count twice or turn a column to text if they were loaded."""

import re
from decimal import Decimal, InvalidOperation

import pyarrow as pa

from tidebook.connectors.formats.input import Input
from tidebook.errors import Failure

LABEL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|total général|sum|summe|gesamt|gesamtsumme)\b[ :]*", re.IGNORECASE
)
_FIGURE = re.compile(r"[$€£]? ?(-?[0-9][0-9.,' ]{0,40}) ?[$€£]?")


def has_totals(source: Input, columns: list[pa.Array], lines: pa.Array, *, whole: bool) -> bool:
    """Whether the last row is provably totals. Raises Failure if it may be totals or a note.

    `columns` are the table's last rows as text, or with `whole` all of them.
    """
    if source.reading.skip_last is not None or len(lines) < 2 or len(columns) < 2:
        return False
    cells = [column[-1].as_py() for column in columns]
    position, first = next((position, cell) for position, cell in enumerate(cells) if cell)
    figures = [column for column, cell in zip(columns, cells, strict=True) if _FIGURE.fullmatch(cell or "")]
    line = lines[-1].as_py()
    if LABEL.fullmatch(first) and figures:
        if first in columns[position][:-1].unique().to_pylist():
            return False
        if whole and all(map(_adds_up, figures)):
            source.site.log.notice(f"{source.name}: left out line {line}, which holds the totals of the rows above.")
            return True
        raise _doubt(source, line, f"totals, since it begins with `{first}`")
    unnamed = not cells[0] and columns[0].null_count == 1
    if (unnamed or LABEL.match(first)) and whole and len(lines) > 2 and any(map(_adds_up, figures)):
        raise _doubt(source, line, "totals, since it adds up the rows above")
    if line > lines[-2].as_py() + 1 and not any(cells[1:]) and not figures and columns[1].null_count == 1:
        raise _doubt(source, line, "a note, since it stands apart and has one cell")
    return False


def _doubt(source: Input, line: int, what: str) -> Failure:
    return Failure(
        f"{source.name}: the last row, on line {line}, looks like {what}. Set `skip_last` to the number of rows to "
        "leave out at the end, such as `skip_last: 1`, or `skip_last: 0` to load it."
    )


def _adds_up(column: pa.Array) -> bool:
    figures = [found[1] for cell in column.to_pylist() if (found := _FIGURE.fullmatch(cell or ""))]
    for decimal in ".,":
        try:
            *parts, total = (Decimal(re.sub(f"[^-0-9{decimal}]", "", text).replace(",", ".")) for text in figures)
        except InvalidOperation:
            continue
        # Spreadsheets add in binary, so the last digits of their sums are noise.
        if total and abs(sum(parts) - total) <= abs(total) * Decimal("1e-12"):
            return True
    return False
