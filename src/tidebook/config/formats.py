"""The keys that say how to parse a file or an HTTP response into rows."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, TypeAlias

from tidebook.config.connectors import SourceConfig
from tidebook.config.date_formats import DateFormat
from tidebook.config.model import EMPTY, Complaint, Parsed
from tidebook.config.scalars import Count, Positive

Format: TypeAlias = Literal["csv", "tsv", "json", "jsonl", "parquet", "orc", "avro", "excel", "xml", "fixed", "raw"]

_EXTENSIONS: dict[str, Format] = {
    "csv": "csv",
    "psv": "csv",
    "txt": "csv",
    "tsv": "tsv",
    "tab": "tsv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "pq": "parquet",
    "orc": "orc",
    "avro": "avro",
    "xlsx": "excel",
    "xlsm": "excel",
    "xlsb": "excel",
    "xls": "excel",
    "ods": "excel",
    "xml": "xml",
}
_WRAPPER_EXTENSIONS = re.compile(r"(?<=.)(\.(gz|gzip|zst|zstd|bz2|zip|gpg|pgp|asc))+$", re.IGNORECASE)
_APPLIES_TO: dict[str, tuple[Format, ...]] = {
    "records": ("json", "jsonl", "xml"),
    "separator": ("csv", "tsv"),
    "quote": ("csv", "tsv"),
    "escape": ("csv", "tsv"),
    "names": ("csv", "tsv", "excel"),
    "skip": ("csv", "tsv", "excel", "fixed"),
    "skip_last": ("csv", "tsv", "excel", "fixed"),
    "totals": ("csv", "tsv", "excel", "fixed"),
    "sheet": ("excel",),
    "widths": ("fixed",),
}


def without_wrapper_extensions(name: str) -> str:
    """Strip the extensions of compression and encryption from a name."""
    return _WRAPPER_EXTENSIONS.sub("", name)


def format_of(name: str) -> Format | None:
    """Guess a format from the extension of a path or URL, ignoring case, compression and encryption."""
    path = re.split("[?#]", name)[0] if re.match("https?://", name) else name
    _, dot, extension = without_wrapper_extensions(path).lower().rpartition(".")
    return _EXTENSIONS.get(extension) if dot else None


def _parse_encoding(text: str) -> str:
    try:
        "".encode(text)
    except (LookupError, UnicodeError):
        raise ValueError(f"`{text}` is not an encoding. Common ones are utf-8, utf-16, cp1252 and latin-1.") from None
    return text


def _parse_separator(text: str) -> str:
    symbol = "\t" if text in ("tab", "\\t") else text
    if not _is_symbol(symbol) and symbol not in ("whitespace", "none"):
        raise ValueError(
            f'`{text}` cannot separate values. Use one ASCII symbol, such as ";", or `tab`, `whitespace` or `none`.'
        )
    return symbol


def _parse_escape(text: str) -> str:
    if not _is_symbol(text) or text.isspace():
        raise ValueError(f"`{text}` cannot be an escape character. Use one ASCII symbol, such as '\\'.")
    return text


def _is_symbol(text: str) -> bool:
    return len(text) == 1 and text.isascii() and not text.isalnum() and text not in "\0\r\n"


Encoding: TypeAlias = Annotated[str, Parsed(_parse_encoding)]
Separator: TypeAlias = Annotated[str, Parsed(_parse_separator)]
Escape: TypeAlias = Annotated[str, Parsed(_parse_escape)]


class Reading(SourceConfig):
    """A source whose bytes are parsed as rows."""

    format: Annotated[Format | None, "The format. `raw` copies the bytes unparsed. Default: by the file's name."] = None
    encoding: Annotated[Encoding, "The text encoding."] = "utf-8"
    records: Annotated[str | None, "The path to the records in JSON or XML, such as results.0.items."] = None
    member: Annotated[str, "A glob of the files to read in a zip archive."] = "*"
    sheet: Annotated[str | None, "The Excel sheet. Needed if more than one has cells."] = None
    separator: Annotated[
        Separator | None,
        "The CSV delimiter: a character, `whitespace` or `none`. Default: a comma, semicolon, tab or pipe.",
    ] = None
    quote: Annotated[Literal['"', "'", "none"], "The CSV quote character."] = '"'
    escape: Annotated[Escape | None, "The character that escapes a CSV quote or separator, such as a backslash."] = None
    widths: Annotated[Mapping[str, Positive], "The columns of a fixed-width file, and the width of each."] = EMPTY
    names: Annotated[tuple[str, ...], "The column names, for a file that has no header."] = ()
    skip: Annotated[Count | None, "Lines to skip at the top. Default: only an obvious title."] = None
    skip_last: Annotated[Count | None, "Rows to skip at the end. Default: only obvious totals."] = None
    totals: Annotated[Literal["drop", "keep"] | None, "What to do with rows of totals and subtotals. Default: ask."] = (
        None
    )
    decimal: Annotated[Literal[".", ","] | None, "The decimal separator of numbers in text."] = None
    thousands: Annotated[Literal[",", ".", " ", "'"] | None, "The thousands separator of numbers in text."] = None
    date_format: Annotated[
        tuple[DateFormat, ...], "The format of dates, such as dd/MM/yyyy, or a list of formats."
    ] = ()
    base_year: Annotated[
        Positive | None, "The earliest year that two digits can mean. Default: 1969 with a `date_format`."
    ] = None
    nulls: Annotated[tuple[str, ...], "More values to read as null, in columns of any type."] = ()

    @property
    def is_raw(self) -> bool:
        return self.format == "raw"

    @property
    def is_remote(self) -> bool:
        return True

    def complaints(self) -> Iterator[Complaint]:
        yield from super().complaints()
        chosen = self.format or ("fixed" if self.widths else None)
        for key, formats in _APPLIES_TO.items():
            if chosen and self.given(key) and chosen not in formats:
                yield key, f"`{key}` is for {', '.join(formats)}, and the format is {chosen}. Remove it."
        if self.format == "fixed" and not self.widths:
            yield "format", "A fixed-width file needs `widths`, such as `widths: {id: 6, name: 20}`."
        if self.decimal and self.decimal == self.thousands:
            yield "thousands", "`decimal` and `thousands` are the same character. Change one."
        if self.separator == self.quote:
            yield "separator", "`separator` and `quote` are the same character. Change one."
        if self.escape and self.escape == self.separator:
            yield "escape", "`escape` and `separator` are the same character. Change one."
        if len({name.lower() for name in self.names}) < len(self.names):
            yield "names", "`names` has a name twice. Give each column its own."
