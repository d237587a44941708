"""A reply as rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from email.message import Message
from functools import cached_property, partial
from typing import BinaryIO

import msgspec
import pyarrow as pa

from tidebook.config.formats import Format, Reading, format_of
from tidebook.config.http import HttpSource
from tidebook.connectors.context import UnitContext
from tidebook.formats.compression import unpack
from tidebook.formats.envelope_fields import EnvelopeField
from tidebook.formats.error_documents import detect_error_document, find_error_field, lone_message
from tidebook.formats.input import Input, stream_of
from tidebook.formats.json_path import MissingPath
from tidebook.formats.limits import MB
from tidebook.formats.read import read_rows
from tidebook.formats.text import text_blocks
from tidebook.http.messages import Reply, Request
from tidebook.rows.batches import Origin
from tidebook.rows.records import json_batch
from tidebook.sources.http import signs
from tidebook.sources.http.partial import about_the_records
from tidebook.sources.http.xml_signs import xml_signs

_MEDIA_TYPES: dict[str, Format] = {
    "ndjson|jsonl|json-?lines": "jsonl",
    "json": "json",
    "csv": "csv",
    "tab-separated": "tsv",
    "parquet": "parquet",
    "avro": "avro",
    "spreadsheet": "excel",
    "[/+]xml": "xml",
}
_HTML_NAME = re.compile(r"\.x?html?\b", re.IGNORECASE)
_PACKED = re.compile(rb"\x1f\x8b|PK\x03\x04|BZh|\x28\xb5\x2f\xfd")
_LINES = re.compile(rb"\{[^\n]*\}\r?\n\{")
_ID_NAMES = ("id", "_id", "uuid")
_ONE_BATCH = 16 * MB


def format_for(config: HttpSource, reply: Reply) -> Format | None:
    """None for an archive that only the names of its files can tell about."""
    if config.format or config.widths:
        return config.format or "fixed"
    media_type = reply.headers.get("content-type", "").partition(";")[0].lower()
    declared = next((found for pattern, found in _MEDIA_TYPES.items() if re.search(pattern, media_type)), None)
    header = Message()
    header["Content-Disposition"] = reply.headers.get("content-disposition", "")
    named = format_of(header.get_filename("")) or format_of(reply.url)
    found = declared or named or (None if reply.start(2) == b"PK" else "json")
    return "jsonl" if found == "json" and (named == "jsonl" or _LINES.match(reply.start(MB))) else found


class Page:
    def __init__(
        self, context: UnitContext, config: HttpSource, request: Request, reply: Reply, format: Format | None
    ) -> None:
        if not config.given("encoding") and (charset := reply.charset):
            config = config.replace(encoding=charset)
        self._context, self._config = context, config
        self.request, self.reply, self.format = request, reply, format
        self.is_void = reply.status == 204 or reply.status in request.statuses.empty
        """Its status says that it holds no rows, so its body means nothing."""
        plain = not _PACKED.match(reply.start(4)) and config.encoding == "utf-8"
        # A bare array may be of any size, since nothing round the records has to be read.
        streams = not config.records and not config.paginate and not (plain and reply.start(1000).lstrip()[:1] == b"{")
        self.is_json = format == "json" and not self.is_void and not (streams and not (plain and reply.in_memory))
        """It is one document, in which paths can be followed."""
        if self.is_json and not plain:
            self._unpack()
        self.is_xml = format == "xml" and not self.is_void and reply.in_memory and not _PACKED.match(reply.start(4))
        """Likewise."""
        self.is_list = True
        self.count = 0
        """Its rows, once `batches` has ended."""
        self._header: list[str] = []
        self._ends: list[pa.RecordBatch] = []

    def batches(self, known: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """`known` are the destination's columns."""
        if self.is_void:
            return
        self._refuse_what_is_not_data()
        for batch in (
            self._json_batches() if self.is_json else self._file_batches(self.reply.open(), self._config, known)
        ):
            self.count += batch.num_rows
            self._header = self._header or batch.schema.names
            if batch.num_rows and self._config.pagination.offset:
                self._ends = [self._ends[0] if self._ends else batch[:1], batch[-1:]]
            yield batch
        if self.is_json and self._path:
            around = signs.body_signs(self.reply, self._path, depth=1 if self.count else 2)
            if sign := find_error_field(around, rows=self.count):
                raise self.reply.failure(f"The reply reports an error in `{sign.path}`, so it is not taken as data.")

    @property
    def ends(self) -> list[object]:
        """Its first and last row, once `batches` has ended. Only pages that go by offset keep them."""
        rows = (row for batch in self._ends for row in batch.to_pylist())
        return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]

    def check_is_like(self, first: "Page") -> None:
        if self.is_list != first.is_list and not self.is_void:
            raise self.reply.failure("The page has another shape than the first, so it is not taken as data.")
        if self.format in ("csv", "tsv") and self._header and first._header and {*self._header} != {*first._header}:
            raise self.reply.failure("The page has another header than the first, or none, so a row could be lost.")

    @cached_property
    def signs(self) -> list[EnvelopeField]:
        if self.is_xml:
            around = xml_signs(self.reply.start(self.reply.size), self._config)
            return [*about_the_records(around, self._path), *signs.header_signs(self.reply)]
        if not self.is_json or self._config.records == ".":
            return signs.header_signs(self.reply)
        is_wrapper = not self.is_list and self.wrapped_lists()
        around = signs.body_signs(self.reply, None if is_wrapper else self._path)
        if not self._path and not is_wrapper:  # In a lone record, fields such as `next` and `done` are data.
            has_id = any(sign.path.lower() in _ID_NAMES for sign in around)
            around = [sign for sign in around if sign.value == b"true" and (not has_id or signs.more_flag([sign]))]
        return [*about_the_records(around, self._path), *signs.header_signs(self.reply)]

    @property
    def may_be_cut(self) -> bool:
        """Whether it stops in the middle of a line, and nothing shows that the server meant it to."""
        reply = self.reply
        if reply.is_framed or self.is_void or not reply.size or self.format not in ("csv", "tsv", "fixed", "jsonl"):
            return False
        body = reply.open()
        body.seek(reply.size - 1)
        return body.read(1) not in b"\r\n" and not _PACKED.match(reply.start(4))

    @property
    def fingerprint(self) -> int:
        if self.is_json and self._records is not None:
            return hash(bytes(self._records))
        return hash(tuple(map(hash, iter(partial(self.reply.open().read, MB), b""))))

    def wrapped_lists(self) -> list[str]:
        """The paths of the lists in an object that seems to be their wrapper. A record would have an id."""
        prefix = self._path and f"{self._path}."
        fields = (
            [sign for sign in signs.body_signs(self.reply, None) if sign.path.startswith(prefix)]
            if self.is_json
            else []
        )
        has_id = any(sign.path.removeprefix(prefix).lower() in _ID_NAMES for sign in fields)
        says_more = (flag := signs.more_flag(fields)) and flag.value == b"true"
        return [] if has_id and not says_more else signs.record_lists(fields)

    @property
    def _path(self) -> str:
        return (self._config.records or "").strip(".")

    def _unpack(self) -> None:
        context, text = self._context, bytearray()
        for part in unpack(Input(context, self.reply.open(), self.reply.place, self._config)):
            for block, _ in text_blocks(part):
                text += block
                replace(self.reply, size=len(text)).check_size()
        self.reply = replace(self.reply, body=bytes(text), size=len(text))

    def _refuse_what_is_not_data(self) -> None:
        reply = self.reply
        if reply.status == 202 and reply.method == "GET":
            raise reply.failure("The data is not ready (202). Wait with `before`, or set `statuses: {retry: 202}`.")
        if reply.status == 206 and reply.headers.get("content-range", "").startswith("bytes"):
            raise reply.failure("The reply is only a part of the file (206). Remove any Range header.")
        if reply.is_web_page and not self._wants_html:
            raise reply.failure(
                "The reply is an HTML page, such as a login form, and no data. Check `url` and `auth`."
                + " To keep a web page, end the file's name in .html." * (self.format == "raw")
            )
        declared = self._context.load.columns
        if not (self.is_json and self._path) and (sign := detect_error_document(reply.head, self._path, declared)):
            raise reply.failure(
                f"The reply reports an error in `{sign.path}`, so it is not taken as data. "
                "If it is data, declare its fields in `columns`."
            )
        if (
            self.is_json
            and not self._config.records
            and (sign := lone_message(reply.head))
            and sign.path not in declared
        ):
            raise reply.failure('The reply is only a message, as errors are. If it is the data, set `records: "."`.')
        says_json = "json" in reply.headers.get("content-type", "") and reply.start(2) == b'{"'
        if says_json and self.format in ("csv", "tsv", "fixed"):
            raise reply.failure(f"The reply is JSON and not {self.format}. Check `url` and `format`.")

    @property
    def _wants_html(self) -> bool:
        files = to.path_template if (to := self._context.load.to) else None
        return self.format == "raw" and bool(files and _HTML_NAME.search(files.source))

    @cached_property
    def _records(self) -> msgspec.Raw | None:
        try:
            with self.reply.parsing():
                found = self.reply.document.find(self._path)
            if found != msgspec.Raw(b"null"):
                return found
            problem = f"`{self._path}` is null." if self._path else "The reply is null."
        except MissingPath as error:
            problem = str(error)
        if self._config.missing_records == "empty":
            return None
        raise self.reply.failure(
            f"{problem} Check `records`. If the API answers so when it has none, set `missing_records: empty`."
        )

    def _json_batches(self) -> Iterator[pa.RecordBatch]:
        if self._records is None:
            return
        records = memoryview(self._records)
        self.is_list = records[0] == ord("[")
        if not self.is_list:
            self._check_is_a_record(records)
            records = memoryview(b"[" + records + b"]")
        if len(records) > _ONE_BATCH:
            pieces = (bytes(records[start : start + MB]) for start in range(0, len(records), MB))
            yield from self._file_batches(stream_of(lambda _: next(pieces, b"")), Reading())
        elif (batch := json_batch(records, Origin(self.reply.place, 1, "record"))).num_rows:
            yield batch

    def _check_is_a_record(self, value: memoryview) -> None:
        """And not the wrapper of a list, which would load as one row and hide its further pages."""
        if value[0] != ord("{"):
            raise self.reply.failure("The records are neither a list nor one record. Check `records`.")
        if self._path and detect_error_document(bytes(value), declared=self._context.load.columns):
            raise self.reply.failure(f"`{self._path}` reports an error, so it is not taken as data.")
        paginates = self._config.paginate not in (None, "none")
        if self._config.records == "." and not paginates:
            return
        if (paginates or not self._path) and (lists := self.wrapped_lists()):
            found = (
                None if self._config.paginate else signs.suggested_setting(signs.body_signs(self.reply, lists[0]), None)
            )
            raise self.reply.failure(
                f"The reply is not a list of records. Set `records: {lists[0]}`"
                + (f" and `paginate: {found[1]}`." if found else ', or `records: "."` to load it as one row.')
            )
        if paginates:
            raise self.reply.failure("The page is not a list of records. Check `records`.")

    def _file_batches(self, stream: BinaryIO, reading: Reading, known: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        context, reading = self._context, reading.replace(format=self.format)
        return read_rows(context, stream, self.reply.place, reading, known=known)
