"""Signs that a reply lacks rows which no further page will bring, and which fields speak of the records at all."""

import re
from collections import defaultdict

from tidebook.formats.envelope_fields import EnvelopeField, plain_name

_UNFINISHED = re.compile(
    r"incomplete(results?|search|data)?|(is)?partial(results?|response|data)?|(search|query)?timedout"
)
_FINISHED = re.compile(r"(job|query|search)complete|allresultsreturned")
_CUT = re.compile(
    r"(is|was|results?|rows|data|response)?truncated|(max|row|result)?(limit|results|rows)(reached|exceeded)"
)

_COMMON = re.compile(
    r"total|count|totalitems|itemcount|found|(is)?(done|completed?|finished|final|partial|incomplete)|last|end|timedout"
)
"""Names that orders, tasks and other records have too."""
_OF_A_SALE = re.compile(r"(order|invoice|cart|receipt|customer)(id|no|number)?|currency(code)?|subtotal|tax|amount")
_OF_PAGING = re.compile(r"offset|limit|skip|start(at|index)?|(per|current|next)?page(size)?|maxresults|resourcetype")
_ABOUT_THE_REPLY = re.compile(r"meta|pag|info|result|head|attr|cursor|search|query|hits|summary|count|stat|response")
_SUMMARIES = re.compile(r"aggregations|facets?")
_ABOUT_THE_SERVER = re.compile(rf"shards|clusters|usage|ratelimit|quota|{_SUMMARIES.pattern}")


def about_the_records(signs: list[EnvelopeField], records: str) -> list[EnvelopeField]:
    """Without the fields that only look as if they were, such as an order's `total` or `_shards.total`."""
    route = set(map(plain_name, re.split("[./]", records)))
    names_in: dict[str, set[str]] = defaultdict(set)
    for sign in signs:
        names_in[_parent(sign)].add(sign.name)

    def is_relevant(sign: EnvelopeField) -> bool:
        if sign.path.startswith("header:") or not (_COMMON.fullmatch(sign.name) or _is_tally(sign)):
            return True
        if any(map(_SUMMARIES.fullmatch, route)) and _is_tally(sign):  # It counts what the records sum up.
            return False
        aside = [step for step in map(plain_name, _parent(sign).split(".")) if step and step not in route]
        if any(map(_ABOUT_THE_SERVER.fullmatch, aside)):
            return False
        if not _COMMON.fullmatch(sign.name):
            return True
        return all(map(_ABOUT_THE_REPLY.search, aside)) and not _is_a_record(_parent(sign), names_in[_parent(sign)])

    return list(filter(is_relevant, signs))


def _is_tally(sign: EnvelopeField) -> bool:
    return sign.name.startswith("total") or sign.name.endswith("count")


def _parent(sign: EnvelopeField) -> str:
    return sign.path.removesuffix(".value").rpartition(".")[0]


def _is_a_record(path: str, names: set[str]) -> bool:
    """Whether the object with these fields is an order or the like, and not the wrapper of a page."""
    if any(map(_OF_PAGING.fullmatch, names)):
        return False
    return bool(names & {"id", "uuid"}) or any(map(_OF_A_SALE.fullmatch, (*names, plain_name(path))))


def unfinished_sign(signs: list[EnvelopeField]) -> EnvelopeField | None:
    """A field that says the server gave up on a part of the search. Another try may get all of it."""
    for sign in signs:
        if (_UNFINISHED if sign.value == b"true" else _FINISHED).fullmatch(sign.name) and sign.is_flag:
            return sign
        if sign.path in ("_shards.failed", "_clusters.skipped", "unreachable") and sign.is_set:
            return sign
    return None


def cut_sign(signs: list[EnvelopeField]) -> EnvelopeField | None:
    """A field that says the rows were cut off. Before the last page, it only means that more pages follow."""
    for sign in signs:
        if (_CUT.fullmatch(sign.name) and sign.value == b"true") or (sign.name == "incompletereason" and sign.is_set):
            return sign
    return None
