"""What connectors keep between runs, such as a refresh token, and the locks that guard it."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tidebook.context import StopSignal
from tidebook.ledger import Ledger
from tidebook.times import SECOND

_LOCK_LEASE = 900 * SECOND


class LedgerVault:
    """A connector's `Vault`, stored in the ledger so that all the runners of a project share it."""

    def __init__(self, open_ledger: Callable[[], Ledger], stop: StopSignal) -> None:
        self._ledger, self._stop = open_ledger, stop

    def get(self, name: str) -> str | None:
        return self._ledger().notes("vault").get(name)

    def set(self, name: str, value: str | None) -> None:
        self._ledger().notes("vault").set(name, value)
        self._ledger().db.flush()

    @contextmanager
    def lock(self, *names: str) -> Iterator[None]:
        """Hold named locks across processes and machines, waiting until all are free."""
        locks, own_id = self._ledger().locks, random.SystemRandom().getrandbits(62)
        while not locks.try_acquire(names, own_id, _LOCK_LEASE):
            self._stop.sleep(0.05)
        try:
            yield
        finally:
            locks.release(own_id)
