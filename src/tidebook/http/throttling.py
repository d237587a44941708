"""Recognising that a server limits the rate of requests, and how long it wants a client to wait."""

import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import msgspec
from urllib3 import HTTPHeaderDict

from tidebook.formats.error_documents import detect_error_document, lone_message
from tidebook.http.messages import Reply, Request

_DEFAULT_WAITS = (2, 30, 60)
"""For limits by the second, then Airtable's penalty, then limits by the minute."""
_SECONDARY_LIMIT_WAIT = 60
"""The least that GitHub asks for."""

_SECONDARY_LIMIT = re.compile(rb"secondary rate limit|abuse detection", re.IGNORECASE)
_THROTTLED = re.compile(
    rb"rate.?limited|(rate|request).?limit[\w ]{0,30}(exceed|reached)|(exceeded|reached|hit) [\w ]{0,30}rate.?limit"
    rb"|throttl(ed|ing)|too.?many.?requests|slow.?down|" + _SECONDARY_LIMIT.pattern,
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class _Bucket(msgspec.Struct, rename="camel"):
    currently_available: float
    restore_rate: float


class _QueryCost(msgspec.Struct, rename="camel"):
    requested_query_cost: float
    throttle_status: _Bucket


def is_throttled(request: Request, reply: Reply, columns: Collection[str]) -> bool:
    """Whether the server turned the request away because of its rate. `columns` are the job's declared ones."""
    status, classes = reply.status, request.statuses
    if status == 429 or status in classes.failed:
        return status not in (*classes.empty, *classes.failed)
    if status == 403 and asked_wait(reply) is not None:
        return True
    if 200 <= status < 300:
        error = detect_error_document(reply.head, declared=columns) or lone_message(reply.head)
        may_say_so = error is not None and error.path not in columns
    else:
        may_say_so = status in (400, 403, 420, 503)
    # An error about a row may quote the row.
    return may_say_so and any(words[0] not in (request.body or b"") for words in _THROTTLED.finditer(reply.head))


def asked_wait(reply: Reply) -> float | None:
    """The seconds to wait before a request that failed is sent again, or None if the reply names none."""
    waits = (_seconds(reply.headers.get("retry-after", ""), reply.headers), quota_wait(reply), _cost_wait(reply))
    return next((wait for wait in waits if wait is not None), None)


def quota_wait(reply: Reply) -> float | None:
    """The seconds until the rate limits that the headers report as used up are reset."""
    waits = (_seconds(reset, reply.headers) for reset in _resets(reply))
    return max((wait for wait in waits if wait is not None), default=None)


def default_wait(reply: Reply, failures: int) -> float:
    """The seconds to wait after a throttled reply that names none."""
    if _SECONDARY_LIMIT.search(reply.head):
        return _SECONDARY_LIMIT_WAIT * min(failures, 5)
    return _DEFAULT_WAITS[min(failures, len(_DEFAULT_WAITS)) - 1]


def _resets(reply: Reply) -> Iterator[str]:
    headers = {name.lower(): value for name, value in reply.headers.items()}
    for name, value in headers.items():
        if name == "ratelimit":  # The IETF's drafts: `remaining=0, reset=5` and `"policy";r=0;t=5`.
            yield from re.findall(r"\b(?:r|remaining)=0[,;] ?(?:t|reset)=([0-9]+)", value)
        elif "reset" in name and re.search("rate-?limit", name) and f"{name}-after" not in headers:
            remaining = headers.get(re.sub("reset(-after)?", "remaining", name))
            if re.fullmatch(r"0(\.0+)?|-[0-9]+", remaining) if remaining else reply.status == 429:
                yield value


def _cost_wait(reply: Reply) -> float | None:
    """Shopify's GraphQL API tells what a query costs, and how fast the allowance refills."""
    try:
        cost = msgspec.convert(msgspec.json.decode(reply.head)["extensions"]["cost"], _QueryCost)
        bucket = cost.throttle_status
        return max(0.0, (cost.requested_query_cost - bucket.currently_available) / bucket.restore_rate)
    except (ValueError, LookupError, TypeError, ZeroDivisionError, RecursionError, msgspec.MsgspecError):
        return None


def _seconds(text: str, headers: HTTPHeaderDict) -> float | None:
    """A wait that is given as seconds, as a duration such as `1m30s`, as a Unix time or as a date."""
    text = text.strip()
    if text and not _DURATION_PART.sub("", text):
        return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if not _NUMBER.fullmatch(text):
        until = _timestamp(text)
    elif (number := float(text)) < 1e9:
        return number
    else:
        until = number if number < 1e12 else number / 1000
    # The server's own clock is the one that its times refer to.
    return None if until is None else max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(text: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
