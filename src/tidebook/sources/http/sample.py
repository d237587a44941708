"""The first page of a source, for a preview."""

from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from tidebook.config.http import HttpSource
from tidebook.connectors.context import UnitContext
from tidebook.errors import UsageError
from tidebook.http.messages import Request
from tidebook.http.redaction import SECRET_NAME, redact
from tidebook.http.requester import open_requester
from tidebook.http.steps import BeforeSteps
from tidebook.rows.batches import with_variables
from tidebook.sources.http import signs
from tidebook.sources.http.pages import Page, format_for
from tidebook.sources.http.paging import Pager
from tidebook.sources.http.source import page_variables
from tidebook.templates import Secrets


class ShownRequest(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: str | None


class Sample(NamedTuple):
    request: ShownRequest
    batches: list[pa.RecordBatch]
    suggestions: dict[str, str]
    """Keys that `from` lacks, with their values as YAML."""


def first_page(context: UnitContext, config: HttpSource, *, send: bool) -> Sample:
    """`send` allows requests that may have effects."""
    for call in () if send else (*config.before, config):
        if call.verb not in ("GET", "HEAD"):
            raise UsageError(
                f"The job sends {call.verb} {redact(call.url.source, context.scope.secrets)}, which may have effects, "
                "so nothing was sent. Add --send to allow it."
            )
    with open_requester(context, config) as requester:
        BeforeSteps(requester, "from").run()
        pager = Pager(config, requester.request(config))
        reply = requester.send(pager.first)
        shown = shown_request(requester.as_sent(pager.first), context.scope.secrets)
    page, suggestions = Page(context, config, pager.first, reply, format_for(config, reply)), {}
    if not config.records and (lists := page.wrapped_lists()):
        suggestions["records"] = lists[0]
        page = Page(context, config.replace(records=lists[0]), pager.first, reply, page.format)
    variables = page_variables(requester, page, pager)
    batches = [with_variables(batch, variables) for batch in islice(page.batches(), 1)]
    unpaged = config.paginate is None and not reply.link("next")
    if unpaged and (found := signs.suggested_setting(page.signs, page.count if page.is_list else None)):
        suggestions["paginate"] = found[1]
    return Sample(shown, batches, suggestions)


def shown_request(request: Request, secrets: Secrets) -> ShownRequest:
    headers = {
        name: "***" if SECRET_NAME.search(name) else secrets.mask(value) for name, value in request.headers.items()
    }
    body = request.body and redact(request.body.decode(), secrets)
    return ShownRequest(request.method, redact(request.url, secrets), headers, body or None)
