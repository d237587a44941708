"""Reads what python-calamine does not report about a sheet: number formats like 00000, and OpenDocument merges.

A number with such a format is a code, such as the postcode 02134.
"""

import os
import posixpath
import re
import struct
import zipfile
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import IO, TYPE_CHECKING, NamedTuple, TypeAlias
from xml.etree import ElementTree

from tidebook.errors import needs_extra

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

Cell: TypeAlias = tuple[int, int]
"""Its row and column, counted from 0."""

_CODE_FORMAT = re.compile(r'(?:[0()/ -]|\\.|"[^"]*")+')
_FORMAT_PART = re.compile(r'(0)|\\(.)|"([^"]*)"|(.)')
_CODE = re.compile(r"0[0-9][-0-9 ]*|[0-9]+(?:-[0-9]+)+")
_DURATION = re.compile(r"(-?)PT([0-9]+)H([0-9]+)M([0-9.]+)S")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


class Layout(NamedTuple):
    """A sheet's merged areas, and its cells that need more than their value."""

    merged: list[tuple[Cell, Cell]]
    """The first and the last cell of each area."""
    code_formats: Mapping[Cell, str]
    durations: Mapping[Cell, timedelta] = {}
    """An OpenDocument sheet's durations that are negative or of a day or more, which the library gives as text."""


def read_layout(stream: IO[bytes], sheet: "CalamineSheet") -> Layout:
    if not zipfile.is_zipfile(stream):
        return Layout(sheet.merged_cell_ranges, dict(_xls_codes(stream, sheet.name)))
    book = zipfile.ZipFile(stream)
    if "content.xml" in book.namelist():
        return _ods_layout(book, sheet.name)
    codes = _xlsb_codes if "xl/workbook.bin" in book.namelist() else _xlsx_codes
    return Layout(sheet.merged_cell_ranges, dict(codes(book, sheet.name)))


def format_code(number: int, pattern: str) -> str:
    """Format a number as the sheet shows it. Extra digits go before the first placeholder."""
    parts = _FORMAT_PART.findall(pattern)
    places = sum(1 for zero, *_ in parts if zero)
    digits = str(number).zfill(places)
    groups = iter([digits[: len(digits) - places + 1], *digits[len(digits) - places + 1 :]])
    return "".join(next(groups) if zero else "".join(literal) for zero, *literal in parts).strip()


def _code_styles(formats: Mapping[int, str], styles: list[int]) -> dict[int, str]:
    """Find the formats that pad whole numbers with zeros, by style index. `styles` has each style's format id."""
    patterns = {number: text.partition(";")[0] for number, text in formats.items()}
    codes = {
        number: pattern
        for number, pattern in patterns.items()
        if _CODE_FORMAT.fullmatch(pattern) and sum(1 for zero, *_ in _FORMAT_PART.findall(pattern) if zero) > 1
    }
    return {position: codes[number] for position, number in enumerate(styles) if number in codes}


def _xlsx_codes(book: zipfile.ZipFile, sheet: str) -> Iterator[tuple[Cell, str]]:
    if "xl/styles.xml" not in book.namelist():
        return
    styles = ElementTree.fromstring(book.read("xl/styles.xml"))
    codes = _code_styles(
        {int(one.attrib["numFmtId"]): one.attrib["formatCode"] for one in styles.iterfind("{*}numFmts/*")},
        [int(one.get("numFmtId", 0)) for one in styles.iterfind("{*}cellXfs/*")],
    )
    if not codes:
        return
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/*")
    listed = next(one for one in sheets if one.get("name") == sheet)
    link = next(value for key, value in listed.items() if key.endswith("}id"))
    row = -1
    for _, element in ElementTree.iterparse(_open_linked(book, "workbook.xml", link)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = column_number(cell.attrib["r"].rstrip("0123456789")) - 1 if "r" in cell.attrib else column + 1
                if pattern := codes.get(int(cell.get("s", 0))):
                    yield (row, column), pattern
            element.clear()


def column_number(letters: str) -> int:
    """Convert a column's letters to its number: 1 for A, 27 for AA."""
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _open_linked(book: zipfile.ZipFile, workbook: str, link: str) -> IO[bytes]:
    """Open the part of the archive that a relationship id of the workbook points to."""
    links = ElementTree.fromstring(book.read(f"xl/_rels/{workbook}.rels"))
    target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
    return book.open(posixpath.join("xl", target).lstrip("/"))


def _xlsb_codes(book: zipfile.ZipFile, sheet: str) -> Iterator[tuple[Cell, str]]:
    row_header, number_cells, number_format, style, listed_sheet, cell_styles_begin = 0, (2, 5, 9), 44, 47, 156, 617
    formats: dict[int, str] = {}
    styles: list[int] = []
    for kind, data in _xlsb_records(book.read("xl/styles.bin") if "xl/styles.bin" in book.namelist() else b""):
        if kind == number_format:
            formats[struct.unpack_from("<H", data)[0]] = next(_xlsb_texts(data[2:]))
        elif kind == cell_styles_begin:
            styles.clear()  # Those so far were the named styles.
        elif kind == style:
            styles.append(struct.unpack_from("<H", data, 2)[0])
    if not (codes := _code_styles(formats, styles)):
        return
    listed = (
        _xlsb_texts(data[8:]) for kind, data in _xlsb_records(book.read("xl/workbook.bin")) if kind == listed_sheet
    )
    link = next(link for link, name in listed if name == sheet)
    row = 0
    for kind, data in _xlsb_records(_open_linked(book, "workbook.bin", link).read()):
        if kind == row_header:
            row = struct.unpack_from("<I", data)[0]
        elif kind in number_cells and (pattern := codes.get(int.from_bytes(data[4:7], "little"))):
            yield (row, struct.unpack_from("<I", data)[0]), pattern


def _xlsb_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each record's type and data. A record starts with its type and size, both as 7-bit varints."""
    at = 0
    while at < len(data):
        head = []
        for _ in range(2):
            number = shift = 0
            while data[at] >= 128 and shift < 21:
                number, shift, at = number | (data[at] - 128) << shift, shift + 7, at + 1
            head.append(number | data[at] << shift)
            at += 1
        yield head[0], data[at : at + head[1]]
        at += head[1]


def _xlsb_texts(data: bytes) -> Iterator[str]:
    while data:
        end = 4 + 2 * struct.unpack_from("<I", data)[0]
        yield data[4:end].decode("utf-16-le")
        data = data[end:]


def _xls_codes(stream: IO[bytes], sheet: str) -> Iterator[tuple[Cell, str]]:
    with needs_extra("excel", "Reading Excel"):
        import xlrd

    stream.seek(0)
    with open(os.devnull, "w") as remarks:  # noqa: PTH123
        book = xlrd.open_workbook(file_contents=stream.read(), formatting_info=True, on_demand=True, logfile=remarks)
        formats = {number: one.format_str or "" for number, one in book.format_map.items()}
        if codes := _code_styles(formats, [style.format_key for style in book.xf_list]):
            cells = book.sheet_by_name(sheet).get_rows()
            styled = (
                ((row, column), cell.xf_index) for row, one in enumerate(cells) for column, cell in enumerate(one)
            )
            yield from ((cell, codes[style]) for cell, style in styled if style in codes)


def _ods_layout(book: zipfile.ZipFile, sheet: str) -> Layout:
    """Read an OpenDocument sheet's layout. A code's format is taken from the text that its cell displays."""
    merged, codes, durations = [], {}, {}
    for (row, column), cell in _ods_cells(book, sheet):
        height, width = (int(cell.get(f"{_TABLE}number-{what}-spanned", 1)) for what in ("rows", "columns"))
        if height * width > 1:
            merged.append(((row, column), (row + height - 1, column + width - 1)))
        if cell.get(f"{_OFFICE}value-type") == "float" and _CODE.fullmatch(shown := "".join(cell.itertext()).strip()):
            codes[row, column] = re.sub("[0-9]", "0", shown)
        if (found := _DURATION.fullmatch(cell.get(f"{_OFFICE}time-value", ""))) and (found[1] or int(found[2]) > 23):
            length = timedelta(hours=int(found[2]), minutes=int(found[3]), seconds=float(found[4]))
            durations[row, column] = -length if found[1] else length
    return Layout(merged, codes, durations)


def _ods_cells(book: zipfile.ZipFile, sheet: str) -> Iterator[tuple[Cell, ElementTree.Element]]:
    """Yield the cells that have a value, expanding repeated rows and cells."""
    name, row = None, 0
    for event, element in ElementTree.iterparse(book.open("content.xml"), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            name = element.get(f"{_TABLE}name")
        elif event == "end" and element.tag == f"{_TABLE}table-row":
            if name == sheet:
                height, column = int(element.get(f"{_TABLE}number-rows-repeated", 1)), 0
                for cell in element:
                    width = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                    if f"{_OFFICE}value-type" in cell.attrib:
                        yield from (((row + r, column + c), cell) for r in range(height) for c in range(width))
                    column += width
                row += height
            element.clear()
