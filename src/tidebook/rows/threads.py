"""Arrow's kernels and file writes release the GIL, so the steps on big chunks run beside each other.

A thread for each column would be slower: its many short kernels spend their time waiting to get the GIL back.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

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


def prepared(items: Iterable[T], prepare: Callable[[T], R]) -> Iterator[tuple[T, R]]:
    """Each item with what `prepare` makes of it. That is done for the next few while the caller has this one."""
    pending: deque[tuple[T, Future[R]]] = deque()
    ahead = ThreadPoolExecutor(_MOST_PENDING, "rows")
    try:
        for item in items:
            pending.append((item, ahead.submit(prepare, item)))
            if len(pending) > _MOST_PENDING:
                yield pending[0][0], pending.popleft()[1].result()
        yield from ((item, made.result()) for item, made in pending)
    finally:
        ahead.shutdown(cancel_futures=True)
