"""When the next request may leave."""

import random
import threading
import time

from tidebook.connectors.context import StopSignal

LONGEST_WAIT = 900
"""The seconds that a server may ask for, past which a unit fails, and so leaves the wait to a later run."""

_FIRST_BACK_OFF = 0.25
_LONGEST_BACK_OFF = 60


class Pace:
    """Spaces one connection's requests evenly, across threads and workers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at = 0.0
        self._answers = 0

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

    def count_answer(self) -> None:
        with self._lock:
            self._answers += 1

    def answers(self) -> int:
        """How many requests have got through so far."""
        return self._answers


def wait_turn(pace: Pace, interval: float, stop: StopSignal) -> None:
    while left := pace.take(interval):
        stop.sleep(left)


def back_off(failures: int) -> float:
    return min(_FIRST_BACK_OFF * 2.0 ** min(failures - 1, 20), _LONGEST_BACK_OFF) * random.uniform(0.5, 1)
