"""Turns at a file that only one process may have open for writing.

Two locks make the turns fair. Whoever waits for `.lock` holds `.queue` meanwhile. So the holder of `.lock` can see
that someone waits, and cannot take it again before them. The system frees both when a process dies.
"""

import fcntl
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tidebook.task import Site

_POLL = 0.01
_QUIET = 1.0
"""A wait shorter than this many seconds is not worth a notice."""


class Turn:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = self._queue = -1

    def take(self, site: Site, *, shared: bool) -> None:
        try:
            self._lock = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o666)
            self._queue = os.open(f"{self._path}.queue", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError:
            self.give_up()
            return  # In a folder that we cannot write to, DuckDB's own lock has to do.
        try:
            self.wait(site, lambda: self._unless_locked(self._queue, fcntl.LOCK_EX))
            self.wait(site, lambda: self._unless_locked(self._lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX))
            os.pwrite(self._lock, f"{os.getpid():<10}".encode(), 0)
            fcntl.flock(self._queue, fcntl.LOCK_UN)
        except BaseException:
            self.give_up()
            raise

    def is_awaited(self) -> bool:
        if self._queue < 0:
            return False
        if self._unless_locked(self._queue, fcntl.LOCK_EX):
            return True
        fcntl.flock(self._queue, fcntl.LOCK_UN)
        return False

    def give_up(self) -> None:
        for descriptor in (self._lock, self._queue):
            if descriptor >= 0:
                os.close(descriptor)
        self._lock = self._queue = -1

    def wait(self, site: Site, attempt: Callable[[], str | None]) -> None:
        """Repeat an attempt for as long as it names someone who is in the way."""
        began, told = time.monotonic(), False
        while holder := attempt():
            if not told and time.monotonic() - began > _QUIET:
                site.log.notice(f"Waiting for {self._path.name}, which {holder} has open.")
                told = True
            site.stop.sleep(_POLL * (5 if told else 1))

    def _unless_locked(self, descriptor: int, mode: int) -> str | None:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            return None
        holder = re.match(rb"\d+", os.pread(self._lock, 10, 0))
        return f"Tidebook process {int(holder[0])}" if holder else "another Tidebook process"
