"""The smallest workbook of each kind that a reader takes."""

import io
import struct
import zipfile
from datetime import datetime, timedelta

_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_DATE_FORMAT = 22


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _links(kind, targets):
    each = "".join(f'<Relationship Id="{name}" Type="{_OFFICE}/{kind}" Target="{to}"/>' for name, to in targets)
    return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{each}</Relationships>'


def xlsx(**sheets):
    """Each sheet maps a cell's address to a text, a number, or the rest of its XML as bytes."""
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'

    def cell(address, value):
        if isinstance(value, str):
            value = f' t="inlineStr"><is><t>{value}</t></is>'.encode()
        rest = value.decode() if isinstance(value, bytes) else f"><v>{value}</v>"
        return f'<row r="{address.lstrip("ABCDFX")}"><c r="{address}"{rest}</c></row>'

    listed = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="{name}"/>' for n, name in enumerate(sheets, 1))
    parts = {
        "_rels/.rels": _links("officeDocument", [("book", "xl/workbook.xml")]),
        "xl/workbook.xml": f'<workbook {main} xmlns:r="{_OFFICE}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": _links("worksheet", [(name, f"worksheets/{name}.xml") for name in sheets]),
        "xl/styles.xml": f'<styleSheet {main}><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>',
    }
    for name, cells in sheets.items():
        rows = "".join(cell(*pair) for pair in cells.items())
        parts[f"xl/worksheets/{name}.xml"] = f"<worksheet {main}><sheetData>{rows}</sheetData></worksheet>"
    return zipped(parts)


def _stored(value):
    """The number of the cell's style, and its number. Excel keeps a time as days."""
    is_time = isinstance(value, datetime)
    return is_time, (value - datetime(1899, 12, 30)) / timedelta(days=1) if is_time else value


def ods(rows):
    """Here and below, `rows` has the texts, numbers and times of each row by its number."""

    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        if isinstance(value, datetime):
            return f'<table:table-cell office:value-type="date" office:date-value="{value.isoformat()}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    lines = ("".join(map(cell, rows.get(number, ()))) or "<table:table-cell/>" for number in range(1, max(rows) + 1))
    body = "".join(f"<table:table-row>{line}</table:table-row>" for line in lines)
    spaces = (f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        }
    )


def xlsb(rows):
    def record(kind, data=b""):
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(data)]) + data

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def cell(column, value):
        if isinstance(value, str):
            return record(6, struct.pack("<II", column, 0) + text(value))
        return record(5, struct.pack("<IId", column, *_stored(value)))

    cells = b"".join(
        record(0, struct.pack("<I13x", number - 1)) + b"".join(cell(*pair) for pair in enumerate(row))
        for number, row in rows.items()
    )
    size = record(148, struct.pack("<4I", 0, max(rows) - 1, 0, max(map(len, rows.values())) - 1))
    sheet = record(156, struct.pack("<II", 0, 1) + text("data") + text("Data"))
    styles = b"".join(record(47, struct.pack("<HH12x", 0, format)) for format in (0, _DATE_FORMAT))
    return zipped(
        {
            "_rels/.rels": _links("officeDocument", [("book", "xl/workbook.bin")]),
            "xl/workbook.bin": record(131) + record(143) + sheet + record(144) + record(157, bytes(26)) + record(132),
            "xl/_rels/workbook.bin.rels": _links("worksheet", [("data", "worksheets/data.bin")]),
            "xl/styles.bin": record(278) + record(617, struct.pack("<I", 2)) + styles + record(618) + record(279),
            "xl/worksheets/data.bin": record(129) + size + record(145) + cells + record(146) + record(130),
        }
    )


def xls(rows):
    def record(kind, data=b""):
        return struct.pack("<HH", kind, len(data)) + data

    def part(kind, records):
        return record(0x809, struct.pack("<HH12x", 0x600, kind)) + b"".join(records) + record(0x0A)

    def cell(row, column, value):
        if isinstance(value, str):
            return record(0x204, struct.pack("<4HB", row, column, 0, len(value), 1) + value.encode("utf-16-le"))
        return record(0x203, struct.pack("<3Hd", row, column, *_stored(value)))

    def head(sheet_at):
        styles = (record(0xE0, struct.pack("<HH16x", 0, format)) for format in (0, _DATE_FORMAT))
        return part(0x05, [*styles, record(0x85, struct.pack("<I4B", sheet_at, 0, 0, 4, 0) + b"Data")])

    cells = (cell(number - 1, *pair) for number, row in rows.items() for pair in enumerate(row))
    return _compound_file(head(len(head(0))) + part(0x10, cells))


def _compound_file(workbook):
    """In sectors of 512 bytes: the header, the table of sectors, the directory, and eight for the one stream."""
    end, free = -2, -1

    def entry(name, kind, child, start, size):
        name = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBB3i36xiQ", name, len(name), kind, 1, free, free, child, start, size)

    header = struct.pack("<8s16x5H10x", bytes.fromhex("d0cf11e0a1b11ae1"), 0x3E, 3, 0xFFFE, 9, 6)
    header += struct.pack("<9i", 1, 1, 0, 4096, end, 0, end, 0, 0)
    sectors = struct.pack("<10i", -3, end, *range(3, 10), end)
    directory = entry("Root Entry", 5, 1, end, 0) + entry("Workbook", 2, free, 2, 4096)
    padded = ((header, 512, b"\xff"), (sectors, 512, b"\xff"), (directory, 512, b"\0"), (workbook, 4096, b"\0"))
    return b"".join(data.ljust(size, filler) for data, size, filler in padded)
