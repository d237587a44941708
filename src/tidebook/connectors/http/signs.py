"""What a reply says of itself beside its records: that it is an error, or that it is only a part.

These guesses never steer a load. They stop one that would otherwise end early in silence.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from tidebook.connectors.http.messages import Reply

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_NOTHING = re.compile(rb'null|false|0|-1|\[\s*\]|\{\s*\}|"(0|null|none|ok|success|false)?"', re.IGNORECASE)
_MORE = re.compile(r"(has|is)?more(results|pages|records|data|items|available)?|has_?next(page)?|istruncated")
_DONE = re.compile(r"done|islast(page)?|last|lastpage|endofstream")
_NEXT = re.compile(
    r"(odata)?next(page|records)?(url|uri|link|href|token|cursor|offset|key|marker)?|continuation(token)?"
)
_TOTAL = re.compile(r"total(count|results|size|items|records|rows|elements|entries)?|(odata)?count|numfound")
_EARLIER = re.compile(r"(has)?prev(ious)?(page)?(url|link)?")
_ERROR_FIELDS = re.compile(r"errors?(code|message|description|uri)?|message|code|status|ok|success|details?|requestid")
_DEEPEST = 4


class Sign(NamedTuple):
    path: str
    name: str
    """The last step of the path, in lower case and without marks."""
    value: bytes
    """The start of its JSON."""

    @property
    def is_set(self) -> bool:
        return not _NOTHING.fullmatch(self.value) and not self.value.startswith(b"{")


def _plain(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def body_signs(reply: Reply, records: str | None, depth: int = _DEEPEST) -> list[Sign]:
    """The fields round the records."""
    with reply.parsing():
        return list(_fields(reply.document, "", records, depth))


def _fields(document: bytes | memoryview | msgspec.Raw, prefix: str, records: str | None, depth: int) -> Iterator[Sign]:
    if not depth or not bytes(memoryview(document)[:200]).lstrip().startswith(b"{"):
        return
    for name, value in _OBJECT.decode(document).items():
        if (path := prefix + name) != records:
            # In `links.next.href` and `paging.next.after`, the field that matters is `next`.
            inherited = _plain(prefix.removesuffix(".").rpartition(".")[2]) == "next"
            yield Sign(path, "next" if inherited else _plain(name), bytes(memoryview(value)[:200]))
            yield from _fields(value, f"{path}.", records, depth - 1)


def header_signs(reply: Reply) -> list[Sign]:
    signs = []
    for name, value in reply.headers.itermerged():
        plain = _plain(name.lower().removeprefix("x-").removeprefix("pagination-"))
        if plain == "contentrange":
            plain, value = "total", "" if value.startswith("bytes") else value.rpartition("/")[2]
        text = value if value.isdigit() or value in ("true", "false") else f'"{value}"'
        if plain != "count":
            signs.append(Sign(f"header:{name}", "nextcursor" if plain == "sforcelocator" else plain, text.encode()))
    return signs


def more_flag(signs: list[Sign]) -> Sign | None:
    return next(
        (sign for sign in signs if (_MORE if sign.value == b"true" else _DONE).fullmatch(sign.name) and _is_flag(sign)),
        None,
    )


def _is_flag(sign: Sign) -> bool:
    return sign.value in (b"true", b"false")


def next_pointer(signs: list[Sign]) -> Sign | None:
    if any(_MORE.fullmatch(sign.name) and sign.value == b"false" for sign in signs):
        return None
    return next((sign for sign in signs if _NEXT.fullmatch(sign.name) and sign.is_set), None)


def greater_total(signs: list[Sign], rows: int) -> Sign | None:
    totals = (sign for sign in signs if _TOTAL.fullmatch(sign.name) and sign.value.isdigit())
    return next((sign for sign in totals if int(sign.value) > rows), None)


def earlier_page(signs: list[Sign]) -> Sign | None:
    for sign in signs:
        if (_EARLIER.fullmatch(sign.name) and sign.is_set) or (sign.name, sign.value) == ("first", b"false"):
            return sign
    return None


def suggested_setting(signs: list[Sign], rows: int | None) -> tuple[Sign, str] | None:
    """A sign that more pages follow, and the `paginate` that would fetch them."""
    pointer, flag = next_pointer(signs), more_flag(signs)
    total = None if rows is None else greater_total(signs, rows)
    more = f", more: {flag.path}" if flag and flag.value == b"true" else ""
    if pointer and re.match(rb'"(https?:|\\?/|\?)', pointer.value):
        return pointer, f"{{next_url: {_quoted(pointer.path)}}}"
    if cursor := pointer or (flag and next((sign for sign in signs if sign.name.endswith("cursor")), None)):
        return flag or cursor, f"{{cursor: {_quoted(cursor.path)}, param: PARAMETER{more}}}"
    if flag:
        return flag, f"{{page: PARAMETER{more}}}"
    return (total, f"{{offset: PARAMETER, total: {_quoted(total.path)}}}") if total else None


def _quoted(path: str) -> str:
    return path if re.fullmatch(r"[\w.]+", path) else f'"{path}"'


def error_sign(signs: list[Sign], *, rows: int) -> Sign | None:
    """Beside records only a list of `errors` counts: GraphQL reports with one that the records are incomplete."""
    for sign in signs:
        if "." in sign.path:
            continue
        listed = sign.name == "errors" and sign.value.startswith(b"[")
        if sign.name in ("error", "errors") and not _NOTHING.fullmatch(sign.value) and (listed or not rows):
            return sign
        if not rows and (sign.name, sign.value) in (("ok", b"false"), ("success", b"false"), ("status", b'"error"')):
            return sign
    return None


def is_only_an_error(reply: Reply) -> bool:
    """Whether a reply that would pass for a record, or for a CSV header, is an error and nothing else."""
    if reply.size > 10_000:
        return False
    try:
        signs = list(_fields(reply.document, "", None, 1))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    others = [sign for sign in signs if not _ERROR_FIELDS.fullmatch(sign.name) and sign.value != b"null"]
    return not others and error_sign(signs, rows=0) is not None


def record_lists(signs: list[Sign]) -> list[str]:
    """The paths that hold a list of records, or an empty list."""
    return [sign.path for sign in signs if re.match(rb"\[\s*[{\]]", sign.value) and sign.name != "errors"]
