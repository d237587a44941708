"""`from: {url}`."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import pyarrow as pa

from tidebook.config.http import HttpSource
from tidebook.config.model import names_in
from tidebook.connectors.context import ConnectorContext, UnitContext
from tidebook.connectors.receipts import DestinationState
from tidebook.errors import Transient
from tidebook.http.messages import HttpStatusError, Request
from tidebook.http.requester import Requester, open_requester
from tidebook.http.steps import BeforeSteps
from tidebook.rows.batches import with_variables
from tidebook.sources.http.page_zero import check_page_zero
from tidebook.sources.http.pages import Page, format_for
from tidebook.sources.http.paging import Pager
from tidebook.sources.http.prefetch import Prefetcher
from tidebook.templates import Value


class HttpReader:
    watermark = None

    def __init__(self, context: ConnectorContext, config: HttpSource) -> None:
        self._config = config

    def read(self, context: UnitContext, seen: DestinationState) -> Iterator[pa.RecordBatch]:
        begun = False
        with open_requester(context, self._config) as requester:
            steps = BeforeSteps(requester, "from")
            try:
                with steps.forgetting_if_gone():
                    steps.run()
                    steps.forget_if_useless()
                    for batch in self._batches(requester, seen.schema.names if seen.schema else ()):
                        begun = True
                        yield batch
                return
            except HttpStatusError:
                if begun or not steps.are_lost:
                    raise
        context.log.info("What an earlier attempt asked the server for is gone, so it is asked for again.")
        yield from self.read(context, seen)

    def _batches(self, requester: Requester, known: Sequence[str]) -> Iterator[pa.RecordBatch]:
        context, config = requester.context, self._config
        pager = Pager(config, requester.request(config))
        first: Page | None = None
        with closing(Prefetcher(requester)) as prefetcher:
            request = pager.first
            while True:
                try:
                    reply = prefetcher.fetch(request, pager.expected())
                except HttpStatusError as error:
                    if pager.is_past_the_end(error.reply):
                        return
                    raise
                requester.spend(request)
                page = Page(context, config, request, reply, first.format if first else format_for(config, reply))
                if pager.starts_over(page):
                    return
                if page.may_be_cut and request.repeatable:
                    self._confirm(requester, page)
                first = first or page
                variables = page_variables(requester, page, pager)
                for batch in page.batches(known):
                    yield with_variables(batch, variables) if variables else batch
                page.check_is_like(first)
                following = pager.after(page)
                pager.check_origin(page, partial(self._read_aside, requester))
                if page is first:
                    check_page_zero(requester, config, page)
                if not following:
                    pager.check_flag(page, partial(self._read_aside, requester))
                    return
                request = following

    def _confirm(self, requester: Requester, page: Page) -> None:
        """Fetch a page again, since a connection is unlikely to break twice at the same byte."""
        again = Page(requester.context, self._config, page.request, requester.send(page.request), page.format)
        if again.fingerprint != page.fingerprint:
            problem = (
                "The reply has no declared length, ends in the middle of a line and differs when fetched again, so it "
                "may have been cut short. If it changes with every request, set `repeatable: false`."
            )
            raise Transient(page.reply.explain(problem))

    def _read_aside(self, requester: Requester, request: Request) -> Page:
        """A page whose rows are looked at and not loaded."""
        reply = requester.send(request)
        page = Page(requester.context, self._config, request, reply, format_for(self._config, reply))
        deque(page.batches(), maxlen=0)
        return page


def page_variables(requester: Requester, page: Page, pager: Pager) -> dict[str, Value]:
    """What `derive` uses beside the unit's own variables."""
    wanted = names_in(requester.context.load.derive, requester.context.load.rules)
    variables = {name: requester.scope.lookup(name) for name in wanted.intersection(requester.config.step_names)}
    if "page" in wanted and "page" not in requester.context.scope.values:
        variables["page"] = {"number": pager.pages + 1, "offset": pager.rows, "url": page.reply.place}
    return variables
