"""Arrow's kernels and file writes release the GIL, so the work on a big chunk is spread over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WORTH_THREADS = 10_000
"""Rows. For fewer, handing work over costs more than it saves."""
_MOST_PENDING = 3


def side_by_side(work: Callable[[T], R], columns: Sequence[T], rows: int) -> list[R]:
    return list((_pool().map if rows >= _WORTH_THREADS else map)(work, columns))


def meanwhile(work: Callable[[], R], *, worth_it: bool) -> Callable[[], R]:
    """Start the work. Calling what is returned gives its result."""
    return _pool().submit(work).result if worth_it else work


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


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1), "columns")
