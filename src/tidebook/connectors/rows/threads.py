"""Arrow's kernels and file writes release the GIL, so the work on a big chunk is spread over threads."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WORTH_THREADS = 10_000
"""Rows. For fewer, handing work over costs more than it saves."""


def side_by_side(work: Callable[[T], R], columns: Sequence[T], rows: int) -> list[R]:
    return list((_pool().map if rows >= _WORTH_THREADS else map)(work, columns))


def consume(items: Iterable[T], work: Callable[[T], object], rows: Callable[[T], int]) -> None:
    """Work on the items in order, each while the next is being made. They are made on the calling thread."""
    with ThreadPoolExecutor(1, "rows") as behind:
        last: Future[object] | None = None
        for item in items:
            if last:
                last.result()
            if rows(item) >= _WORTH_THREADS:
                last = behind.submit(work, item)
            else:
                work(item)
        if last:
            last.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1), "columns")
