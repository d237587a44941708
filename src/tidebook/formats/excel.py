"""Excel and OpenDocument sheets. Cells become exact text, so that they are typed as those of a CSV file are."""

import re
import zipfile
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from tidebook.errors import Failure, needs_extra, suggest
from tidebook.formats.binary import damage
from tidebook.formats.grid import Grid
from tidebook.formats.header import SAMPLE, Row, find_header
from tidebook.formats.input import Input
from tidebook.formats.limits import LARGEST_DOCUMENT, MB, MOST_CELLS
from tidebook.formats.sheet_cells import SheetCells
from tidebook.formats.sheet_layout import column_number, read_layout
from tidebook.formats.totals import Totals
from tidebook.rows.batches import Origin, reject_batch
from tidebook.rows.inference.patterns import is_marker
from tidebook.rows.inference.scalars import read_durations

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_BATCH_CELLS = 500_000
_NOTES = re.compile(r"read ?me|notes?|info|about|cover|instructions", re.IGNORECASE)
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]{1,3})([0-9]{1,9})"[^<>]*(?<!/)>')
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_excel(source: Input) -> Iterator[pa.RecordBatch]:
    stream = source.seekable()
    with needs_extra("excel", "Reading Excel"):
        import python_calamine
    with damage(source, "a workbook"):
        _check_workbook(source, stream)
        stream.seek(0)
        sheet = _choose_sheet(source, python_calamine.CalamineWorkbook.from_filelike(stream))
        if sheet is None or sheet.start is None:
            return
        cells = SheetCells(source.reading, read_layout(stream, sheet), sheet.start[1])
    yield from _batches(source, cells, cells.rows(sheet.iter_rows(preserve_errors=True, empty_as_none=True)))


def _batches(source: Input, sheet: SheetCells, rows: Iterator[Row]) -> Iterator[pa.RecordBatch]:
    if not (sample := sheet.with_one_header(list(islice(rows, SAMPLE)))):
        return
    header, taken = find_header(source, sample)
    body = (sheet.spread(row) for row in chain(sample[taken:], rows) if not header.comes_again(source, *row))
    width, drop = len(header.cells), source.reading.skip_last or 0
    size = max(_BATCH_CELLS // width, drop)
    block, totals, last = list(islice(body, size)), Totals(source, header), False
    while not last:
        following = list(islice(body, size))
        if last := len(following) < size:
            block = (block + following)[: -drop or None]
        fitting = [Row(line, [*cells, *[None] * width][:width]) for line, cells in block if not any(cells[width:])]
        grid = totals.sift(Grid.of(fitting, width), [row.line for row in block] if last else None)
        stored_as_text = frozenset(
            name
            for position, name in enumerate(header.names)
            if position in sheet.text_numbers and not sheet.text_numbers[position].isdisjoint(grid.lines.to_pylist())
        )
        for position in sheet.durations.intersection(range(width)):
            grid.columns[position] = _as_durations(grid.columns[position], source.reading.nulls)
        yield grid.batch(source, header, stored_as_text=stored_as_text)
        if len(fitting) < len(block):
            reason = f"The row has more cells than the {width} `names`."
            rejects = [("\t".join(c or "" for c in cells), line, reason) for line, cells in block if any(cells[width:])]
            yield reject_batch(rejects, Origin(source.name, 1, "line"))
        block = following


def _as_durations(texts: pa.Array, nulls: Collection[str]) -> pa.Array:
    """A column with anything else in it stays text, such as 25:00:00."""
    durations = read_durations(texts)
    others = texts.filter(durations.is_null()).drop_null().unique().to_pylist()
    is_proved = durations.null_count < len(durations) and all(is_marker(text) or text in nulls for text in others)
    return durations if is_proved else texts


def _choose_sheet(source: Input, book: "CalamineWorkbook") -> "CalamineSheet | None":
    from python_calamine import MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

    def load(name: str) -> "CalamineSheet":
        try:
            return book.get_sheet_by_name(name, load_merged_cells=True)
        except MergedCellsNotSupported:
            return book.get_sheet_by_name(name, load_merged_cells=False)

    if (wanted := source.reading.sheet) is not None:
        if wanted not in book.sheet_names:
            raise Failure(f"{source.name} has no sheet `{wanted}`.{suggest(wanted, book.sheet_names)}")
        return load(wanted)
    sheets = (
        load(sheet.name)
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
            width = max(width, *(column_number(name.decode()) for name in set(letters)))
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
