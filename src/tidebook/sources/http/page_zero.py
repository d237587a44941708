"""Whether numbered pages begin at 0. Starting at 1 would then lose a page, and only a total could show it."""

import hashlib
from collections import deque
from dataclasses import replace

from tidebook.config.http import HttpSource, Statuses
from tidebook.errors import Failure, Transient
from tidebook.http.messages import HttpStatusError, Reply, Request
from tidebook.http.requester import Requester
from tidebook.http.urls import origin_of
from tidebook.sources.http.pages import Page, format_for


def check_page_zero(requester: Requester, config: HttpSource, first: Page) -> None:
    """Ask for page 0, until an answer has shown that the job's pages count from 1."""
    context, style = requester.context, config.pagination
    if not style.page or style.first is not None or (style.total and not first.is_void) or not first.request.repeatable:
        return
    asked = (
        context.environment,
        context.unit.job,
        str(origin_of(first.request.url)),
        config.url.source,
        str(style.page),
    )
    note = f"first page/{hashlib.sha256(repr(asked).encode()).hexdigest()[:32]}"
    if context.vault.get(note):
        return
    context.log.info("Asking for page 0, to learn whether the pages count from 0. `first` in `paginate` spares this.")
    zero = _read(requester, config, first.request.setting(style.page, 0))
    if zero and zero.count and not (first.count and zero.fingerprint == first.fingerprint):
        raise zero.reply.failure(
            "Page 0 has other rows than page 1. If the pages count from 0, add `first: 0` to `paginate`, and backfill "
            "what was loaded without it. If they count from 1, add `first: 1`."
        )
    if first.count or not zero:  # Two empty pages prove nothing.
        context.vault.set(note, "1")


def _read(requester: Requester, config: HttpSource, request: Request) -> Page | None:
    """None if the server refuses it, by its status or with a reply that is no page."""
    try:
        reply = _send(requester, request)
    except HttpStatusError:
        return None
    try:
        page = Page(requester.context, config, request, reply, format_for(config, reply))
        deque(page.batches(), maxlen=0)
    except Transient:
        raise
    except Failure:
        return None
    return page


def _send(requester: Requester, request: Request) -> Reply:
    try:
        return requester.send(request)
    except Transient:
        # A 500 that outlasts the retries is how some servers meet the negative offset that they make of page 0.
        return requester.send(replace(request, statuses=Statuses(failed=(500,))))
