"""Finding the rows that an API refused in a reply with a status of success."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from tidebook.formats.envelope_fields import plain_name
from tidebook.http.messages import Reply

_DEEPEST = 6
_SUCCESS = re.compile(r"ok|(is)?success(ful)?|succeeded")
_STATUS = re.compile(r"(http|response)?(status|code|statuscode)|result|outcome")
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
    reasons: dict[int, str]
    """By the row's position in the request."""
    is_complete: bool
    """False if the reply reports errors that it does not tie to a row."""


def find_row_errors(reply: Reply, body: bytes | None, rows: list[bytes]) -> RowErrors:
    """The errors in the reply to a request that carried `rows` in its `body`."""
    content = reply.open().read()
    if (document := _parse(content)) is None:
        return RowErrors({}, is_complete=not _XML_FAILURE.search(content))
    search = _Search(body, rows)
    search.visit(document, depth=0)
    # A request that failed as a whole may have been rolled back, although its errors name only some rows.
    is_unclear = search.has_stray_error or (search.failed_as_a_whole and not search.has_results)
    return RowErrors(search.reasons, not is_unclear and len(search.reasons) >= search.stated_count)


class _Search:
    """A walk through a reply. Errors come as a result for each row, as a list of failures, or as a count or flag."""

    def __init__(self, body: bytes | None, rows: list[bytes]) -> None:
        self._body, self._rows = body, rows
        self.reasons: dict[int, str] = {}
        self.stated_count = 0
        self.has_stray_error = self.failed_as_a_whole = self.has_results = False
        self._in_list = False

    @cached_property
    def _holders(self) -> dict[tuple[str, str], list[int]]:
        """For each name and value that was sent, the positions of the rows that have it."""
        holders: dict[tuple[str, str], list[int]] = {field: [] for field in _fields(_parse(self._body or b""))}
        for position, row in enumerate(self._rows):
            for field in _fields(_parse(row)):
                holders.setdefault(field, []).append(position)
        return holders

    def visit(self, node: Any, depth: int) -> None:
        if isinstance(node, list) and depth < _DEEPEST:
            self._visit_list(node, depth)
        elif isinstance(node, dict) and depth < _DEEPEST:
            # What a stored record holds, such as its count of failures, is not about this request.
            if node.get("id") is not None and (depth or len(self._rows) == 1) and "jsonrpc" not in node:
                self.stated_count = max(self.stated_count, self._has_failed(node))
                return
            for key, value in node.items():
                self._visit_field(key, value, depth)

    def _visit_list(self, items: list[Any], depth: int) -> None:
        is_nested, self._in_list = self._in_list, True
        is_one_per_row = len(items) == len(self._rows) and not is_nested
        for position, item in enumerate(items):
            if self._has_failed(item):
                self.has_results |= is_one_per_row
                self._blame(item, position if is_one_per_row else None)
            else:
                self.visit(item, depth + 1)
        self._in_list = is_nested

    def _visit_field(self, key: str, value: Any, depth: int) -> None:
        name = plain_name(key)
        names_rows = _FAILED_ROWS.fullmatch(name) and _is_set(value)
        if not names_rows and not _reports_failure(name, value):
            if key != "_shards":  # A replica that failed does not undo Elasticsearch's write.
                self.visit(value, depth + 1)
        elif self._is_echo(name, value):
            return
        elif isinstance(value, list):
            for item in value:
                self._blame(item, None)
        elif self._in_list:
            self.has_stray_error = True
        else:
            is_verdict = _SUCCESS.fullmatch(name) or _STATUS.fullmatch(name)
            self.failed_as_a_whole |= bool(is_verdict) and "partial" not in str(value).lower()
            self.stated_count = max(self.stated_count, value if names_rows and isinstance(value, int) else 1)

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
        """Replies often repeat the rows, which may have an `error` or a `status` of their own."""
        fields = _fields({name: value})
        return bool(fields) and fields <= self._holders.keys()

    def _blame(self, error: Any, position: int | None) -> None:
        """Tie an error to its row: by position, by an index, and by a value such as an id that only that row has."""
        found = set() if position is None else {position}
        for name, text in _fields(error):
            if len(holders := self._holders.get((name, text), [])) == 1:
                found.update(holders)
            elif _INDEX.fullmatch(name) and text.isdecimal() and len(text) < 10 and int(text) < len(self._rows):
                found.add(int(text))
        self.has_stray_error |= not found
        self.reasons.update(dict.fromkeys(found, msgspec.json.encode(error).decode()))


def _reports_failure(name: str, value: Any) -> bool:
    if _SUCCESS.fullmatch(name):
        return value is False or value == "false"
    if _STATUS.fullmatch(name):
        return isinstance(value, str | int) and bool(_FAILED_STATUS.fullmatch(str(value).lower()))
    return bool(_ERRORS.fullmatch(name)) and _is_set(value)


def _is_set(value: Any) -> bool:
    if isinstance(value, list):
        return any(item not in (None, "", [], {}) for item in value)
    return any(text not in _NO_ERROR for _, text in _fields(value))


def _fields(tree: Any) -> set[tuple[str, str]]:
    """The names and values of the scalars in it, at any level."""

    def walk(node: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
        if isinstance(node, dict):
            for key, value in node.items() if depth else ():
                yield from walk(value, plain_name(key), depth - 1)
        elif isinstance(node, list):
            for item in node if depth else ():
                yield from walk(item, name, depth - 1)
        elif node is not None:
            yield name, str(node).lower()

    return set(walk(tree, "", 2 * _DEEPEST))


def _parse(content: bytes) -> Any:
    """JSON or JSON Lines, or None if it is neither."""
    try:
        documents = msgspec.json.Decoder().decode_lines(content.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return documents[0] if len(documents) == 1 else documents or None
