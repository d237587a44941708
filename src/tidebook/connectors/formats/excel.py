"""Excel and OpenDocument sheets. Cells become exact text, so that they are typed as those of a CSV file are."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from tidebook.connectors.formats.binary import damage
from tidebook.connectors.formats.grid import Grid
from tidebook.connectors.formats.header import SAMPLE, Row, find_header
from tidebook.connectors.formats.input import Input
from tidebook.connectors.formats.limits import LARGEST_DOCUMENT, MB, MOST_CELLS
from tidebook.connectors.rows import Origin, reject_batch
from tidebook.errors import Failure, needs_extra, suggest

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_BATCH_CELLS = 500_000
_NOTES = re.compile(r"read ?me|notes?|info|about|cover|instructions", re.IGNORECASE)
_FRACTION = re.compile(r"\s*[-+]?(?:[0-9]{1,3}(?:[.,][0-9]{3})+|[0-9]*)[.,][0-9]+\s*")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]{1,3})([0-9]{1,9})"[^<>]*(?<!/)>')
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_excel(source: Input) -> Iterator[pa.RecordBatch]:
    text_fractions: defaultdict[int, set[int]] = defaultdict(set)
    rows = _rows(source, _open_sheet(source), text_fractions)
    if not (sample := list(islice(rows, SAMPLE))):
        return
    header, taken = find_header(source, sample)
    body = (row for row in chain(sample[taken:], rows) if not header.is_repeated_by(row.cells))
    width, drop = len(header.cells), source.reading.skip_last or 0
    size = max(_BATCH_CELLS // width, drop)
    block, whole, last = list(islice(body, size)), True, False
    while not last:
        following = list(islice(body, size))
        if last := len(following) < size:
            block = (block + following)[: -drop or None]
        fitting = [Row(line, [*cells, *[None] * width][:width]) for line, cells in block if not any(cells[width:])]
        grid = Grid.of(fitting, width)
        grid = grid.without_totals(source, whole=whole) if last else grid
        stored_as_text = frozenset(
            name
            for position, name in enumerate(header.names)
            if position in text_fractions and not text_fractions[position].isdisjoint(grid.lines.to_pylist())
        )
        yield grid.batch(source, header, stored_as_text=stored_as_text)
        if len(fitting) < len(block):
            reason = f"The row has more cells than the {width} `names`."
            rejects = [("\t".join(c or "" for c in cells), line, reason) for line, cells in block if any(cells[width:])]
            yield reject_batch(rejects, Origin(source.name, 1, "line"))
        block, whole = following, False


def _open_sheet(source: Input) -> "CalamineSheet | None":
    with needs_extra("excel", "Reading Excel"):
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    stream, wanted = source.seekable(), source.reading.sheet
    with damage(source, "a workbook"):
        _check_workbook(source, stream)
        stream.seek(0)
        book = CalamineWorkbook.from_filelike(stream)
        if wanted is not None:
            if wanted not in book.sheet_names:
                raise Failure(f"{source.name} has no sheet `{wanted}`.{suggest(wanted, book.sheet_names)}")
            return book.get_sheet_by_name(wanted, load_merged_cells=False)
        sheets = (
            book.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        )
        filled = [sheet for sheet in sheets if sheet.start]
    filled = [sheet for sheet in filled if not _NOTES.fullmatch(sheet.name)] or filled
    if len(filled) > 1:
        names = ", ".join(book.sheet_names)
        raise Failure(f"{source.name} has several sheets with cells. Set `sheet` to one of: {names}.")
    return filled[0] if filled else None


def _check_workbook(source: Input, stream: IO[bytes]) -> None:
    """The library holds a sheet in memory as a full rectangle, so one far-off cell could take all there is."""
    archive = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
    parts = archive.infolist() if archive else []
    if max(sum(part.file_size for part in parts), stream.seek(0, 2)) > LARGEST_DOCUMENT:
        raise Failure(f"{source.name} unpacks to more than the limit of {LARGEST_DOCUMENT // MB} MB. Save it as CSV.")
    for part in parts:
        if archive and re.fullmatch(r"xl/worksheets/[^/]*\.xml", part.filename):
            with archive.open(part) as sheet:
                _check_sheet(source, sheet)


def _check_sheet(source: Input, sheet: IO[bytes]) -> None:
    height = width = 0
    text = b""
    while chunk := sheet.read(MB):
        text = text[-1000:] + chunk
        if cells := _FILLED_CELL.findall(text):
            letters, numbers = zip(*cells, strict=True)
            height = max(height, *map(int, set(numbers)))
            width = max(width, *(sum((c - 64) * 26**i for i, c in enumerate(name[::-1])) for name in set(letters)))
        if height * width > MOST_CELLS:
            raise Failure(
                f"{source.name} has a sheet of {height:,} rows by {width:,} columns, past the limit of "
                f"{MOST_CELLS:,} cells. Clear any stray cells far from the table, or save it as CSV."
            )
        if b"<f>" in text and (found := _UNCOMPUTED.search(text)):
            raise Failure(
                f"{source.name} has a formula with no result in cell {found[1].decode()}. "
                "Open it in a spreadsheet program and save it, so that its formulas are worked out."
            )


def _rows(source: Input, sheet: "CalamineSheet | None", text_fractions: defaultdict[int, set[int]]) -> Iterator[Row]:
    """Notes in `text_fractions`, for each column, the lines where a cell such as 1.10 is stored as text."""
    if sheet is None or sheet.start is None:
        return
    decimal = source.reading.decimal or ("," if source.reading.thousands == "." else ".")
    wants_numbers = source.reading.decimal or source.reading.thousands
    for line, values in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
        cells = [None if value is None else _text(value, decimal) for value in values]
        if line > (source.reading.skip or 0) and any(cells):
            for position, value in enumerate(() if wants_numbers else values):
                if isinstance(value, str) and _FRACTION.fullmatch(value):
                    text_fractions[position].add(line)
            yield Row(line, cells)


def _text(value: object, decimal: str) -> str | None:
    match value:
        case str():
            return value.strip() or None
        case bool():
            return str(value).lower()
        case float():
            return format(Decimal(repr(value)), "f").removesuffix(".0").replace(".", decimal)
        case datetime():
            return value.isoformat(" ")
        case date() | time():
            return value.isoformat()
    return str(getattr(value, "value", value))  # An error cell reads as it is shown, such as #DIV/0!.
