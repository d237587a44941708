"""A reply as rows."""

import hashlib
import re
from collections.abc import Iterator
from email.message import Message
from functools import cached_property

import msgspec
import pyarrow as pa

from tidebook.config.formats import Format, format_of
from tidebook.config.http import HttpSource
from tidebook.connectors import rows
from tidebook.connectors.formats.json_path import MissingPath, find
from tidebook.connectors.http import signs
from tidebook.connectors.http.messages import Reply, Request
from tidebook.task import Task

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
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|form)\b", re.IGNORECASE)
_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\x28\xb5\x2f\xfd")


def format_for(config: HttpSource, reply: Reply) -> Format | None:
    """None for an archive that only the names of its files can tell about."""
    if config.format or config.widths:
        return config.format or "fixed"
    media_type = reply.headers.get("content-type", "").partition(";")[0].lower()
    declared = next((found for pattern, found in _MEDIA_TYPES.items() if re.search(pattern, media_type)), None)
    header = Message()
    header["Content-Disposition"] = reply.headers.get("content-disposition", "")
    named = format_of(header.get_filename("")) or format_of(reply.url)
    if declared == "json" and named == "jsonl":
        return named
    return declared or named or (None if reply.start(4).startswith(b"PK") else "json")


class Page:
    def __init__(self, task: Task, config: HttpSource, request: Request, reply: Reply, format: Format | None) -> None:
        self._task, self._config = task, config
        self.request, self.reply, self.format = request, reply, format
        self.is_void = reply.status == 204 or reply.status in request.statuses.empty
        """Its status says that it holds no rows, so its body means nothing."""
        self.is_json = format == "json" and not self.is_void and not reply.start(4).startswith(_PACKED)
        self.is_list = True
        self.count = 0
        """Its rows, once `batches` has ended."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        if self.is_void:
            return
        self._refuse_what_is_not_data()
        for batch in self._json_batches() if self.is_json else self._file_batches():
            self.count += batch.num_rows
            yield batch
        if self.is_json and self._config.records:
            around = signs.body_signs(self.reply, self._config.records, depth=1)
            if sign := signs.error_sign(around, rows=self.count):
                raise self.reply.failure(f"The reply reports an error in `{sign.path}`, so it is not taken as data.")

    @cached_property
    def signs(self) -> list[signs.Sign]:
        found = signs.body_signs(self.reply, self._config.records) if self.is_json else []
        # In a lone record, fields such as `next` and `done` are data.
        is_record = not self.is_list and not self._config.records and not signs.record_lists(found)
        return [*([] if is_record else found), *signs.header_signs(self.reply)]

    @property
    def fingerprint(self) -> int:
        if self.is_json and self._records is not None:
            return hash(bytes(self._records))
        return hash(hashlib.file_digest(self.reply.open(), "sha1").digest())  # type: ignore[arg-type]

    def _refuse_what_is_not_data(self) -> None:
        reply = self.reply
        if reply.status == 202 and reply.method == "GET":
            raise reply.failure("The data is not ready (202). Wait with `before`, or set `statuses: {retry: 202}`.")
        if reply.status == 206 and reply.headers.get("content-range", "").startswith("bytes"):
            raise reply.failure("The reply is only a part of the file (206). Remove any Range header.")
        if _WEB_PAGE.match(reply.start(1000)) and self.format != "raw":
            raise reply.failure(
                "The reply is an HTML page, such as a login form, and not data. Check `url` and `auth`."
            )
        if self.format != "raw" and not self._config.records and signs.is_only_an_error(reply):
            raise reply.failure("The reply reports an error, so it is not taken as data.")
        says_json = "json" in reply.headers.get("content-type", "") and reply.start(2) == b'{"'
        if says_json and self.format in ("csv", "tsv", "fixed"):
            raise reply.failure(f"The reply is JSON and not {self.format}. Check `url` and `format`.")

    @cached_property
    def _records(self) -> msgspec.Raw | None:
        path = self._config.records or ""
        try:
            with self.reply.parsing():
                found = find(self.reply.document, path)
            if found != msgspec.Raw(b"null"):
                return found
            problem = f"`{path}` is null." if path else "The reply is null."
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
        self.is_list = records[:1] == b"["
        if not self.is_list and records[:1] != b"{":
            raise self.reply.failure("The records are neither a list nor one record. Check `records`.")
        if not isinstance(self.reply.body, bytes) or self._config.encoding != "utf-8":
            yield from self._file_batches()
            return
        origin = rows.Origin(self.reply.place, 1, "record")
        batch = rows.json_batch(records if self.is_list else b"[%b]" % records, origin)
        if batch.num_rows:
            yield batch

    def _file_batches(self) -> Iterator[pa.RecordBatch]:
        from tidebook.connectors.formats import read_rows

        reading = self._config.replace(format=self.format)
        return read_rows(self._task, self.reply.open(), self.reply.place, reading, self._task.scratch)
