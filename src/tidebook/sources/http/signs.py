"""What a reply says of itself beside its records, above all that it is only a part.

These guesses never steer a load. They stop one that would otherwise end early in silence.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from tidebook.config.pagination import END_FLAG, MORE_FLAG
from tidebook.formats.envelope_fields import EnvelopeField, plain_name, text_field
from tidebook.formats.json_path import Node
from tidebook.http.messages import Reply

_NEXT = re.compile(
    r"(odata)?next(page|records)?(url|uri|link|href|token|cursor|offset|key|marker)?|continuation(token)?"
    r"|nextcursormark|continue|after(url|cursor)"
)
_CURSOR = re.compile(r"(end)?cursor|offset|lastevaluatedkey")
"""These also stand on last pages, so they count only where nothing marks the end."""
_PAGE = re.compile(r"(current)?page(number|num|no|index)?")
_PAGES = re.compile(r"(total|num|numberof|nb)?pages|(total)?pagecount|lastpage")
_ROWS = "(result|item|record|row|element|entry|entrie|hit|match|matche|feature|doc|object)s?"
_TOTAL = re.compile(
    rf"total({_ROWS})?(count)?|totalsize|({_ROWS}|odata)?count|{_ROWS}total|(num|nb|n|numberof){_ROWS}|(num)?found"
    r"|numbermatched"
)
_PAGE_SIZE = re.compile(rf"({_ROWS})?count|(num|n|numberof){_ROWS}")
"""In some APIs these count only the rows of the page."""
_EARLIER = re.compile(r"(has)?prev(ious)?(page)?(url|link)?")
_DEEPEST = 4


class _Link(msgspec.Struct):
    rel: str
    href: str


class _FhirLink(msgspec.Struct):
    rel: str = msgspec.field(name="relation")
    href: str = msgspec.field(name="url")


def next_link(links: object) -> str | None:
    """In a list of `{rel, href}` or `{relation, url}`. Raises ValidationError for anything else."""
    found: Sequence[_Link | _FhirLink]
    try:
        found = msgspec.convert(links, list[_Link])
    except msgspec.ValidationError:
        found = msgspec.convert(links, list[_FhirLink])
    return next((link.href for link in found if link.rel == "next"), None)


def body_signs(reply: Reply, records: str | None, depth: int = _DEEPEST) -> list[EnvelopeField]:
    """The fields round the records."""
    with reply.parsing():
        return list(fields_of(reply.document, "", records, depth))


def fields_of(document: Node, prefix: str, records: str | None, depth: int) -> Iterator[EnvelopeField]:
    for name, value in _members(document, prefix, records) if depth else ():
        if (path := prefix + name) != records:
            # In `links.next.href`, `paging.next.after` and `hits.total.value`, the field that matters is the parent.
            parent = plain_name(prefix.removesuffix(".").rpartition(".")[2])
            inherited = parent == "next" or (parent, name) == ("total", "value")
            yield EnvelopeField(path, parent if inherited else plain_name(name), value.start(200))
            yield from fields_of(value, f"{path}.", records, depth - 1)
            if plain_name(name) in ("link", "links"):
                with suppress(msgspec.ValidationError):
                    yield EnvelopeField(path, "next", msgspec.json.encode(next_link(msgspec.json.decode(value.text))))


def _members(document: Node, prefix: str, records: str | None) -> Iterator[tuple[str, Node]]:
    opening = document.start(200).lstrip()[:1]
    if opening == b"{" and isinstance(fields := document.members, dict):
        yield from fields.items()
    elif opening == b"[" and records and records.startswith(prefix) and isinstance(items := document.members, list):
        # Of a list, only the item that leads to the records, and the head of `[{"page": 1}, [...]]`.
        step, _, deeper = records.removeprefix(prefix).partition(".")
        if step.isdecimal() and int(step) < len(items):
            if deeper:
                yield step, items[int(step)]
            elif items[int(step)].start(1) == b"[":
                yield from ((str(place), item) for place, item in enumerate(items[:3]))


def header_signs(reply: Reply) -> list[EnvelopeField]:
    signs = []
    for name, value in reply.headers.itermerged():
        plain = plain_name(name.lower().removeprefix("x-").removeprefix("pagination-").removeprefix("wp-"))
        if plain == "contentrange":
            plain, value = "total", "" if value.startswith("bytes") else value.rpartition("/")[2]
        if plain != "count":
            signs.append(text_field(f"header:{name}", "nextcursor" if plain == "sforcelocator" else plain, value))
    return signs


def more_flag(signs: list[EnvelopeField]) -> EnvelopeField | None:
    return next(
        (
            sign
            for sign in signs
            if (MORE_FLAG if sign.value == b"true" else END_FLAG).fullmatch(sign.name) and sign.is_flag
        ),
        None,
    )


def next_pointer(signs: list[EnvelopeField]) -> EnvelopeField | None:
    for sign in signs:
        # `done: true` may only mean that a query has run, so it does not outweigh a pointer.
        is_last = sign.value == b"true" and END_FLAG.fullmatch(sign.name) and re.search("last|end", sign.name)
        if is_last or (sign.value == b"false" and MORE_FLAG.fullmatch(sign.name)):
            return None
    return next((sign for sign in signs if _NEXT.fullmatch(sign.name) and sign.is_set), None)


def _bare_cursor(signs: list[EnvelopeField]) -> EnvelopeField | None:
    for sign in signs:
        # An `offset` that is a number says where this page starts.
        is_number = sign.name == "offset" and sign.number is not None
        is_whole = sign.is_set or (sign.name == "lastevaluatedkey" and not sign.is_nothing)
        if _CURSOR.fullmatch(sign.name) and is_whole and not is_number:
            return sign
    return None


def _numbers(signs: list[EnvelopeField], names: re.Pattern[str]) -> Iterator[tuple[EnvelopeField, int]]:
    for sign in signs:
        if names.fullmatch(sign.name) and sign.number is not None:
            yield sign, sign.number


def _position(signs: list[EnvelopeField]) -> tuple[EnvelopeField, int, int] | None:
    """The field that counts the pages, this page's number and that count."""
    page = next((number for _, number in _numbers(signs, _PAGE)), None)
    for sign, pages in _numbers(signs, _PAGES):
        if page is not None or sign.name != "pages":  # A book has `pages` too.
            return sign, 1 if page is None else page, pages
    return None


def greater_total(signs: list[EnvelopeField], rows: int) -> EnvelopeField | None:
    """A count of rows above `rows`. Large counts come as text, as in BigQuery, but a `total` in text is an amount."""
    greater = (sign for sign, total in _numbers(signs, _TOTAL) if total > rows)
    return next((sign for sign in greater if not (sign.is_text and sign.name == "total")), None)


def says_last(signs: list[EnvelopeField], rows: int | None) -> bool:
    if more_flag(signs) or next_pointer(signs):
        return False
    if position := _position(signs):
        return max(position[1], 1) >= position[2]
    if rows is not None and greater_total(signs, rows):
        return False
    return any(total == rows for sign, total in _numbers(signs, _TOTAL) if not _PAGE_SIZE.fullmatch(sign.name)) or any(
        _NEXT.fullmatch(sign.name)
        or (sign.is_flag and (MORE_FLAG.fullmatch(sign.name) or END_FLAG.fullmatch(sign.name)))
        for sign in signs
    )


def is_later_page(signs: list[EnvelopeField]) -> bool:
    return bool((position := _position(signs)) and position[1] > 1)


def earlier_page(signs: list[EnvelopeField]) -> EnvelopeField | None:
    for sign in signs:
        if (_EARLIER.fullmatch(sign.name) and sign.is_set) or (sign.name, sign.value) == ("first", b"false"):
            return sign
    return None


def suggested_setting(signs: list[EnvelopeField], rows: int | None) -> tuple[EnvelopeField, str] | None:
    """A sign that more pages follow, and the `paginate` that would fetch them."""
    pointer, flag = next_pointer(signs), more_flag(signs)
    total = None if rows is None else greater_total(signs, rows)
    more = f", {'more' if flag.value == b'true' else 'last'}: {_quoted(flag.path)}" if flag else ""
    if pointer and re.match(rb'"(https?:|\\?/|\?)', pointer.value):
        return pointer, f"{{next_url: {_quoted(pointer.path)}{more}}}"
    bare = None if rows == 0 or says_last(signs, rows) else _bare_cursor(signs)
    if cursor := pointer or (flag and next((sign for sign in signs if sign.name.endswith("cursor")), None)) or bare:
        return flag or cursor, f"{{cursor: {_quoted(cursor.path)}, param: PARAMETER{more}}}"
    if flag:
        style = "offset" if any(sign.name in ("startat", "offset") for sign in signs) else "page"
        return flag, f"{{{style}: PARAMETER{more}}}"
    if (position := _position(signs)) and position[2] > 1:
        count, page, pages = position
        counted = f", total: {_quoted(total.path)}" if total else ""
        return (count, f"{{page: PARAMETER{', first: 0' * (page == 0)}{counted}}}") if page < pages else None
    return (total, f"{{offset: PARAMETER, total: {_quoted(total.path)}}}") if total else None


def _quoted(path: str) -> str:
    return path if re.fullmatch(r"[\w.]+", path) else f'"{path}"'


def record_lists(signs: list[EnvelopeField]) -> list[str]:
    """The paths that hold a list of records, or an empty list."""
    return [sign.path for sign in signs if re.match(rb"\[\s*[{\]]", sign.value) and sign.name != "errors"]
