"""When the next request may leave."""

import random
import re
import threading
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

from urllib3 import HTTPHeaderDict

from tidebook.task import StopSignal

LONGEST_WAIT = 900
"""The seconds of Retry-After past which a unit fails, and so leaves the wait to a later run."""

_FIRST_BACK_OFF = 0.25
_LONGEST_BACK_OFF = 60


class Pace:
    """Spaces one connection's requests evenly, across threads and workers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at = 0.0

    def take(self, interval: float) -> float:
        """Take the turn and return 0, or else return the seconds until it is worth asking again."""
        with self._lock:
            now = time.monotonic()
            if (left := self._free_at - now) > 0:
                return left
            self._free_at = now + interval
            return 0

    def hold(self, seconds: float) -> None:
        """A server that asks one thread to wait means all of them."""
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() + seconds)


def wait_turn(pace: Pace, interval: float, stop: StopSignal) -> None:
    while left := pace.take(interval):
        stop.sleep(left)


def back_off(failures: int) -> float:
    return min(_FIRST_BACK_OFF * 2.0 ** min(failures - 1, 20), _LONGEST_BACK_OFF) * random.uniform(0.5, 1)


def asked_wait(headers: HTTPHeaderDict) -> float | None:
    """The seconds that a reply asks for, or None if it names none that make sense."""
    text = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    until = _http_date(text)
    if until is None and headers.get("x-ratelimit-remaining") == "0":
        reset = headers.get("x-ratelimit-reset", "")
        until = float(reset) if re.fullmatch(r"[0-9]{10}", reset) else None
    # The server's own clock is the one that its date refers to.
    return None if until is None else max(0.0, until - (_http_date(headers.get("date", "")) or time.time()))


def _http_date(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
