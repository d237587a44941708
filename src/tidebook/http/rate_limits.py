"""Rate limits: spacing requests, recognising a throttled reply, and reading how long the server asks to wait."""

import re
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import msgspec
from urllib3 import HTTPHeaderDict

from tidebook.context import StopSignal
from tidebook.formats.error_documents import detect_error_document, lone_message
from tidebook.http.messages import Reply, Request

MAX_WAIT = 900
"""The longest wait, in seconds, that a server may ask for. A longer one fails the unit, which a later run retries."""

_DEFAULT_WAITS = (2, 30, 60)
"""Seconds before each retry: enough for a per-second limit, then Airtable's penalty, then a per-minute limit."""
_SECONDARY_LIMIT_WAIT = 60
"""The shortest wait that GitHub asks for after its secondary rate limit."""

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


class RateLimiter:
    """Spaces requests evenly. One is shared by all threads and workers that use a connection."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at = 0.0
        self._successes = 0

    def try_acquire(self, interval: float) -> float:
        """Take the next slot and return 0, or else return the seconds until it may be free."""
        with self._lock:
            now = time.monotonic()
            if (left := self._free_at - now) > 0:
                return left
            self._free_at = now + interval
            return 0

    def pause(self, seconds: float) -> None:
        """Make every thread wait, since a server that asks one of them to wait means all."""
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() + seconds)

    def record_success(self) -> None:
        with self._lock:
            self._successes += 1

    def success_count(self) -> int:
        return self._successes


def wait_for_slot(limiter: RateLimiter, interval: float, stop: StopSignal) -> None:
    """Block until a request may be sent. The wait is outside the limiter, which on a worker is a remote proxy."""
    while left := limiter.try_acquire(interval):
        stop.sleep(left)


def is_throttled(request: Request, reply: Reply, columns: Collection[str]) -> bool:
    """Whether the server rejected the request because of a rate limit. `columns` are the job's declared ones."""
    status, overrides = reply.status, request.statuses
    if status == 429 or status in overrides.failed:
        return status not in (*overrides.empty, *overrides.failed)
    if status == 403 and requested_wait(reply) is not None:
        return True
    if 200 <= status < 300:
        error = detect_error_document(reply.head, declared=columns) or lone_message(reply.head)
        is_error = error is not None and error.path not in columns
    else:
        is_error = status in (400, 403, 420, 503)
    # Words that the request holds too do not count, since an error about a row may quote the row.
    return is_error and any(words[0] not in (request.body or b"") for words in _THROTTLED.finditer(reply.head))


def requested_wait(reply: Reply) -> float | None:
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
    """The reset times of the rate limits that are used up, as the headers write them."""
    headers = {name.lower(): value for name, value in reply.headers.items()}
    for name, value in headers.items():
        if name == "ratelimit":  # The IETF's drafts: `remaining=0, reset=5` and `"policy";r=0;t=5`.
            yield from re.findall(r"\b(?:r|remaining)=0[,;] ?(?:t|reset)=([0-9]+)", value)
        elif "reset" in name and re.search("rate-?limit", name) and f"{name}-after" not in headers:
            remaining = headers.get(re.sub("reset(-after)?", "remaining", name))
            if re.fullmatch(r"0(\.0+)?|-[0-9]+", remaining) if remaining else reply.status == 429:
                yield value


def _cost_wait(reply: Reply) -> float | None:
    """The seconds until Shopify's GraphQL API can afford the query, from its cost and the bucket's refill rate."""
    try:
        cost = msgspec.convert(msgspec.json.decode(reply.head)["extensions"]["cost"], _QueryCost)
        bucket = cost.throttle_status
        return max(0.0, (cost.requested_query_cost - bucket.currently_available) / bucket.restore_rate)
    except (ValueError, LookupError, TypeError, ZeroDivisionError, RecursionError, msgspec.MsgspecError):
        return None


def _seconds(text: str, headers: HTTPHeaderDict) -> float | None:
    """Parse a wait that is given as seconds, as a duration such as `1m30s`, as a Unix time or as a date."""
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
