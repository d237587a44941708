"""Reads a unit's rows from an API: runs the `before` steps, then fetches the pages in order."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pyarrow as pa

from tidebook.config.http import HttpSource
from tidebook.config.model import names_in
from tidebook.context import UnitContext
from tidebook.http.messages import HttpStatusError, Reply, Request
from tidebook.http.requester import Requester, open_requester
from tidebook.http.steps import BeforeSteps
from tidebook.receipts import DestinationState
from tidebook.rows.batches import with_variables
from tidebook.sources.http.completeness import CompletenessChecks
from tidebook.sources.http.page import Page
from tidebook.sources.http.paginators import Paginator, make_paginator
from tidebook.sources.source import Source
from tidebook.templates import Value


class HttpReader(Source[HttpSource]):
    """The source connector for `from: {url}`."""

    def read(self, context: UnitContext, state: DestinationState) -> Iterator[pa.RecordBatch]:
        """The rows of all pages. If an export that an earlier attempt requested is gone, it starts again."""
        has_yielded = False
        with open_requester(context, self.config) as requester:
            steps = BeforeSteps(requester, "from")
            try:
                with steps.forgetting_if_gone():
                    steps.run()
                    steps.forget_if_attempt_fails()
                    for batch in self._read_pages(requester, state.schema.names if state.schema else ()):
                        has_yielded = True
                        yield batch
                return
            except HttpStatusError:
                if has_yielded or not steps.resumed_export_is_gone:
                    raise
        context.log.info("The server no longer has the export that an earlier attempt requested. Requesting it again.")
        yield from self.read(context, state)

    def _read_pages(self, requester: Requester, known_columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        context, config = requester.context, self.config
        paginator = make_paginator(config, requester.build_request(config))
        checks = CompletenessChecks(requester, config, paginator)
        request: Request | None = paginator.first_request
        first: Page | None = None
        with closing(_Prefetcher(requester)) as prefetcher:
            while request:
                try:
                    reply = prefetcher.fetch(request, paginator.upcoming_requests())
                except HttpStatusError as error:
                    if checks.is_past_last_page(error.reply):
                        return
                    raise
                requester.mark_sent(request)
                page = Page(context, config, request, reply, like=first)
                first = first or page
                if paginator.has_wrapped_around(page):
                    return
                checks.check_transfer(page)

                variables = page_variables(requester, page, paginator)
                for batch in page.batches(known_columns):
                    yield with_variables(batch, variables) if variables else batch

                page.check_same_shape(first)
                paginator.count(page)
                checks.check_page(page)
                request = paginator.next_request(page)
                checks.check_sequence(first, page, is_last=request is None)


def page_variables(requester: Requester, page: Page, paginator: Paginator) -> dict[str, Value]:
    """The variables that `derive` and `rules` use beside the unit's own: the steps' replies, and `page`."""
    used = names_in(requester.context.load.derive, requester.context.load.rules)
    variables = {name: requester.scope.lookup(name) for name in used.intersection(requester.config.step_names)}
    if "page" in used and "page" not in requester.context.scope.values:
        variables["page"] = {"number": paginator.pages + 1, "offset": paginator.rows, "url": page.reply.redacted_url}
    return variables


class _ThreadPool(ThreadPoolExecutor):
    def close(self) -> None:
        """Called when the run ends."""
        self.shutdown(cancel_futures=True)


class _Prefetcher:
    """Fetches upcoming pages in parallel. A page that the paginator then does not ask for is dropped unread."""

    def __init__(self, requester: Requester) -> None:
        self._requester, context = requester, requester.context
        self._threads = threads = context.threads or 1
        # Shared by the job's units, so that `threads` bounds the job's requests and not each unit's.
        self._pool = context.resources.get(("http workers", context.unit.job, threads), lambda: _ThreadPool(threads))
        self._pending: list[tuple[Request, Future[Reply]]] = []

    def fetch(self, request: Request, upcoming: Iterable[Request]) -> Reply:
        """The reply to `request`. Also starts the `upcoming` requests, the first of which is normally `request`."""
        if self._threads == 1:
            return self._requester.send(request)
        if self._pending and self._pending[0][0] != request:
            self.close()
        to_start = list(islice(upcoming, len(self._pending), self._threads + 1)) if request.repeatable else []
        if not self._pending and to_start[:1] != [request]:
            to_start = [request]
        self._pending += [(each, self._pool.submit(self._requester.send, each)) for each in to_start]
        return self._pending.pop(0)[1].result()

    def close(self) -> None:
        for _, future in self._pending:
            future.cancel()
        self._pending.clear()
