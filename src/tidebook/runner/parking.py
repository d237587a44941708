"""Units that wait for a shared commit. One thread sees them to their end, so that the others can read on."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from tidebook.task import Deferred
from tidebook.times import Duration

_PATIENCE = 2.0
"""Seconds for which a unit waits for company."""
_MOST_PARKED = 100
"""Each has its log open."""


class Parking:
    def __init__(self, timeout: Duration | None) -> None:
        self._patience = min(_PATIENCE, timeout.seconds / 10) if timeout else _PATIENCE
        self._room = threading.Semaphore(_MOST_PARKED)
        self._attendant = ThreadPoolExecutor(1, "parking")
        self._closing: Future[None] = Future()

    def park(self, deferred: Deferred, finish: Callable[[], None]) -> None:
        """`finish` must not raise, since nobody waits for it."""
        self._room.acquire()
        self._attendant.submit(self._attend, deferred, finish, time.monotonic() + self._patience)

    def _attend(self, deferred: Deferred, finish: Callable[[], None], due: float) -> None:
        try:
            wait([deferred.is_over, self._closing], max(0, due - time.monotonic()), FIRST_COMPLETED)
            finish()
        finally:
            self._room.release()

    def close(self) -> None:
        self._closing.set_result(None)
        self._attendant.shutdown()
