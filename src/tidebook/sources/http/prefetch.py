"""Fetching pages ahead of their turn.

The pager alone decides which page comes next. A page that was fetched on a wrong guess is dropped unread.
"""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from tidebook.http.messages import Reply, Request
from tidebook.http.requester import Requester


class _Workers(ThreadPoolExecutor):
    def close(self) -> None:
        self.shutdown(cancel_futures=True)


class Prefetcher:
    def __init__(self, requester: Requester) -> None:
        self._requester, context = requester, requester.context
        self._threads = threads = context.threads or 1
        # Shared by the job's units, so that `threads` bounds the job's requests and not each unit's.
        self._workers = context.resources.get(("http workers", context.unit.job, threads), lambda: _Workers(threads))
        self._ahead: list[tuple[Request, Future[Reply]]] = []

    def fetch(self, request: Request, expected: Iterable[Request]) -> Reply:
        """`expected` starts with `request`, if anything is expected at all."""
        if self._threads == 1:
            return self._requester.send(request)
        if self._ahead and self._ahead[0][0] != request:
            self.close()
        guesses = list(islice(expected, len(self._ahead), self._threads + 1)) if request.repeatable else []
        if not self._ahead and guesses[:1] != [request]:
            guesses = [request]
        self._ahead += [(guess, self._workers.submit(self._requester.send, guess)) for guess in guesses]
        return self._ahead.pop(0)[1].result()

    def close(self) -> None:
        for _, future in self._ahead:
            future.cancel()
        self._ahead.clear()
