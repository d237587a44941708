"""The keys that say how to read a file or a reply as rows."""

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
_WRAPPINGS = re.compile(r"(?<=.)(\.(gz|gzip|zst|zstd|bz2|zip|gpg|pgp|asc))+$", re.IGNORECASE)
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
    """Without the extensions of compression and encryption."""
    return _WRAPPINGS.sub("", name)


def format_of(name: str) -> Format | None:
    """By the extension of a path or URL, in any case, under those of compression and encryption."""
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
    mark = "\t" if text in ("tab", "\\t") else text
    if not _is_mark(mark) and mark not in ("whitespace", "none"):
        raise ValueError(
            f'`{text}` cannot separate values. Use one ASCII mark, such as ";", or `tab`, `whitespace` or `none`.'
        )
    return mark


def _parse_escape(text: str) -> str:
    if not _is_mark(text) or text.isspace():
        raise ValueError(f"`{text}` cannot be an escape character. Use one ASCII mark, such as '\\'.")
    return text


def _is_mark(text: str) -> bool:
    return len(text) == 1 and text.isascii() and not text.isalnum() and text not in "\0\r\n"


Encoding: TypeAlias = Annotated[str, Parsed(_parse_encoding)]
Separator: TypeAlias = Annotated[str, Parsed(_parse_separator)]
Escape: TypeAlias = Annotated[str, Parsed(_parse_escape)]


class Reading(SourceConfig):
    """A source whose bytes are parsed as rows."""

    format: Annotated[Format | None, "`raw` copies the bytes unparsed. Default: by the file's name."] = None
    encoding: Annotated[Encoding, "The text encoding."] = "utf-8"
    records: Annotated[str | None, "The path to the records in JSON or XML, such as results.0.items."] = None
    member: Annotated[str, "A glob of the files to read in a zip archive."] = "*"
    sheet: Annotated[str | None, "The Excel sheet. Needed if more than one has cells."] = None
    separator: Annotated[
        Separator | None,
        "What parts CSV values: a mark, `whitespace` or `none`. Default: a comma, semicolon, tab or bar.",
    ] = None
    quote: Annotated[Literal['"', "'", "none"], "What CSV values may be quoted with."] = '"'
    escape: Annotated[Escape | None, "What makes a CSV quote or separator after it text, such as a backslash."] = None
    widths: Annotated[Mapping[str, Positive], "The columns of a fixed-width file, and the characters in each."] = EMPTY
    names: Annotated[tuple[str, ...], "The column names, for a file that has no header."] = ()
    skip: Annotated[Count | None, "Lines to pass over at the top. Default: a title, if it clearly is one."] = None
    skip_last: Annotated[Count | None, "Rows to leave out at the end. Default: totals that clearly add up."] = None
    totals: Annotated[Literal["drop", "keep"] | None, "What to do with rows of totals and subtotals. Default: ask."] = (
        None
    )
    decimal: Annotated[Literal[".", ","] | None, "The decimal mark of numbers in text."] = None
    thousands: Annotated[Literal[",", ".", " ", "'"] | None, "The thousands mark of numbers in text."] = None
    date_format: Annotated[tuple[DateFormat, ...], "How dates are spelled, such as dd/MM/yyyy, or a list of such."] = ()
    base_year: Annotated[
        Positive | None, "The earliest year that two digits can mean. Default: 1969 with a `date_format`."
    ] = None
    nulls: Annotated[tuple[str, ...], "More spellings of null, in columns of any type."] = ()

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
            yield "thousands", "`decimal` and `thousands` are the same mark. Change one."
        if self.separator == self.quote:
            yield "separator", "`separator` and `quote` are the same mark. Change one."
        if self.escape and self.escape == self.separator:
            yield "escape", "`escape` and `separator` are the same mark. Change one."
        if len({name.lower() for name in self.names}) < len(self.names):
            yield "names", "`names` has a name twice. Give each column its own."
