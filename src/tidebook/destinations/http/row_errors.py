"""Finds the rows that an API refused in a reply with a status of success, by the usual names of error fields."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from tidebook.formats.envelope_fields import STATUS_NAME, SUCCESS_NAME, plain_name
from tidebook.http.messages import Reply

_MAX_DEPTH = 6
_SUCCESS = re.compile(rf"{SUCCESS_NAME.pattern}|succeeded")
_STATUS = re.compile(rf"{STATUS_NAME.pattern}|outcome")
_FAILED_STATUS = re.compile(r"[45][0-9][0-9]|error|fail(ed|ure)?|rejected|invalid|partial.?(success|failure)")
_ERRORS = re.compile(r"(has|is|user|insert|validation|row|record|item)?err(or)?s?(code|messages?|msg)?")
_FAILED_ROWS = re.compile(
    r"(has|num|n|total|numberof|rows|records|items)?(errors?|errored|failed|failures?|rejected|invalid|unprocessed)"
    r"(row|record|item|entrie|event|put)?s?(count)?"
)
_NO_ERROR = ("", "0", "false", "none", "null", "ok", "success", "no error", "200")
_INDEX = re.compile(r"(row|record|item)?index(inrequest)?")
_XML_FAILURE = re.compile(rb"<(?:[\w-]+:)?(?:is)?success>\s*false\s*<", re.IGNORECASE)


class RowErrors(NamedTuple):
    """The errors that a reply reports for the rows of its request."""

    reasons: dict[int, str]
    """Each error as JSON, by the row's position in the request."""
    is_complete: bool
    """False if the reply reports errors that it does not tie to a row."""


def find_row_errors(reply: Reply, body: bytes | None, rows: list[bytes]) -> RowErrors:
    """Find the errors in the reply to a request that carried `rows`, each as JSON, in its `body`."""
    content = reply.open().read()
    if (document := _parse_json(content)) is None:
        return RowErrors({}, is_complete=not _XML_FAILURE.search(content))
    finder = _ErrorFinder(body, rows)
    finder.visit(document, depth=0)
    # A request that failed as a whole may have been rolled back, although its errors name only some rows.
    is_unclear = finder.has_unattributed_error or (finder.failed_as_a_whole and not finder.has_result_per_row)
    return RowErrors(finder.reasons, not is_unclear and len(finder.reasons) >= finder.reported_count)


class _ErrorFinder:
    """Walks a reply for errors, which come as a result for each row, as a list of failures, or as a count or flag."""

    def __init__(self, body: bytes | None, rows: list[bytes]) -> None:
        self._body, self._rows = body, rows
        self.reasons: dict[int, str] = {}
        self.reported_count = 0
        """How many rows failed at least, according to the reply's counts and flags."""
        self.has_unattributed_error = self.failed_as_a_whole = self.has_result_per_row = False
        self._in_list = False

    @cached_property
    def _rows_by_field(self) -> dict[tuple[str, str], list[int]]:
        """For each name and value that was sent, the positions of the rows that have it."""
        positions: dict[tuple[str, str], list[int]] = {
            field: [] for field in _scalar_fields(_parse_json(self._body or b""))
        }
        for position, row in enumerate(self._rows):
            for field in _scalar_fields(_parse_json(row)):
                positions.setdefault(field, []).append(position)
        return positions

    def visit(self, node: Any, depth: int) -> None:
        if isinstance(node, list) and depth < _MAX_DEPTH:
            self._visit_list(node, depth)
        elif isinstance(node, dict) and depth < _MAX_DEPTH:
            # An object with an id is a stored record. Its own counts, such as of failures, are not about this request.
            if node.get("id") is not None and (depth or len(self._rows) == 1) and "jsonrpc" not in node:
                self.reported_count = max(self.reported_count, self._has_failed(node))
                return
            for key, value in node.items():
                self._visit_field(key, value, depth)

    def _visit_list(self, items: list[Any], depth: int) -> None:
        is_nested, self._in_list = self._in_list, True
        is_one_per_row = len(items) == len(self._rows) and not is_nested
        for position, item in enumerate(items):
            if self._has_failed(item):
                self.has_result_per_row |= is_one_per_row
                self._attribute(item, position if is_one_per_row else None)
            else:
                self.visit(item, depth + 1)
        self._in_list = is_nested

    def _visit_field(self, key: str, value: Any, depth: int) -> None:
        name = plain_name(key)
        is_failed_rows = _FAILED_ROWS.fullmatch(name) and _has_error_value(value)
        if not is_failed_rows and not _reports_failure(name, value):
            if key != "_shards":  # A replica that failed does not undo Elasticsearch's write.
                self.visit(value, depth + 1)
        elif self._is_echo(name, value):
            return
        elif isinstance(value, list):
            for item in value:
                self._attribute(item, None)
        elif self._in_list:
            self.has_unattributed_error = True
        else:
            is_overall_status = _SUCCESS.fullmatch(name) or _STATUS.fullmatch(name)
            self.failed_as_a_whole |= bool(is_overall_status) and "partial" not in str(value).lower()
            self.reported_count = max(self.reported_count, value if is_failed_rows and isinstance(value, int) else 1)

    def _has_failed(self, result: Any) -> bool:
        """Whether one row's result reports a failure."""
        if not isinstance(result, dict):
            return False
        named = [(plain_name(key), value) for key, value in result.items()]
        if len(named) == 1 and isinstance(inner := named[0][1], dict):  # Elasticsearch puts it under the action's name.
            named += [(plain_name(key), value) for key, value in inner.items()]
        if result.get("id") is not None:  # A stored record may have a `code` or a `result` of its own.
            named = [(name, value) for name, value in named if name not in ("code", "result", "outcome")]
        return any(_reports_failure(name, value) and not self._is_echo(name, value) for name, value in named)

    def _is_echo(self, name: str, value: Any) -> bool:
        """Whether a field only repeats what was sent. Rows may have an `error` or a `status` of their own."""
        fields = _scalar_fields({name: value})
        return bool(fields) and fields <= self._rows_by_field.keys()

    def _attribute(self, error: Any, position: int | None) -> None:
        """Tie an error to its row: by position, by an index, and by a value such as an id that only that row has."""
        found = set() if position is None else {position}
        for name, text in _scalar_fields(error):
            if len(positions := self._rows_by_field.get((name, text), [])) == 1:
                found.update(positions)
            elif _INDEX.fullmatch(name) and text.isdecimal() and len(text) < 10 and int(text) < len(self._rows):
                found.add(int(text))
        self.has_unattributed_error |= not found
        self.reasons.update(dict.fromkeys(found, msgspec.json.encode(error).decode()))


def _reports_failure(name: str, value: Any) -> bool:
    """Whether a field is like `ok: false`, `status: 422` or a non-empty `error`."""
    if _SUCCESS.fullmatch(name):
        return value is False or value == "false"
    if _STATUS.fullmatch(name):
        return isinstance(value, str | int) and bool(_FAILED_STATUS.fullmatch(str(value).lower()))
    return bool(_ERRORS.fullmatch(name)) and _has_error_value(value)


def _has_error_value(value: Any) -> bool:
    """Whether an error field holds anything but a way of saying "none"."""
    if isinstance(value, list):
        return any(item not in (None, "", [], {}) for item in value)
    return any(text not in _NO_ERROR for _, text in _scalar_fields(value))


def _scalar_fields(tree: Any) -> set[tuple[str, str]]:
    """The names and values of the scalars at any depth of a JSON value, normalised for comparison."""

    def walk(node: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
        if isinstance(node, dict):
            for key, value in node.items() if depth else ():
                yield from walk(value, plain_name(key), depth - 1)
        elif isinstance(node, list):
            for item in node if depth else ():
                yield from walk(item, name, depth - 1)
        elif node is not None:
            yield name, str(node).lower()

    return set(walk(tree, "", 2 * _MAX_DEPTH))


def _parse_json(content: bytes) -> Any:
    """Decode JSON or JSON Lines. None if it is neither."""
    try:
        documents = msgspec.json.Decoder().decode_lines(content.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return documents[0] if len(documents) == 1 else documents or None
