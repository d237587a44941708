"""Arrow's kernels and file writes release the GIL, so the steps on big chunks run beside each other.

A thread for each column would be slower: its many short kernels spend their time waiting to get the GIL back.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_WORTH_THREADS = 10_000
"""Rows. For fewer, handing work over costs more than it saves."""
_MOST_PENDING = 2


def consume(items: Iterable[T], work: Callable[[T], object], rows: Callable[[T], int]) -> None:
    """Work on the items in order, each while the next are being made. They are made on the calling thread."""
    for _ in passing(items, work, rows):
        pass


def passing(items: Iterable[T], work: Callable[[T], object], rows: Callable[[T], int]) -> Iterator[T]:
    """Like `consume`, and hands each item on without waiting for the work on it."""
    pending: deque[Future[object]] = deque()
    behind = ThreadPoolExecutor(1, "rows")
    try:
        for item in items:
            if pending or rows(item) >= _WORTH_THREADS:
                pending.append(behind.submit(work, item))
            else:
                work(item)
            while len(pending) > _MOST_PENDING:
                pending.popleft().result()
            yield item
        while pending:
            pending.popleft().result()
    finally:
        behind.shutdown(cancel_futures=True)
