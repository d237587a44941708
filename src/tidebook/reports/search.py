"""Runs and attempts, filtered and a page at a time."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from tidebook.config.graph import jobs_named
from tidebook.invocation.arguments import When, check_known, read_status, read_time
from tidebook.ledger.reports import NEWEST, AttemptFilter
from tidebook.reports import serializers as documents
from tidebook.reports.serializers import Attempt, Page, Run
from tidebook.runner.runtime import Runtime


class Wanted(TypedDict, total=False):
    name: str | None
    """A job, or a group or batch for its jobs."""
    key: str | None
    status: str | None
    start: When | None
    """The first business date."""
    end: When | None
    batch: str | None
    """A batch's name, or a `batch_id`."""
    context: Mapping[str, str]


def search_runs(runtime: Runtime, name: str | None, status: str | None, before: int | None, limit: int) -> Page[Run]:
    runs = runtime.ledger.reports.list_runs(runtime.environment, name, read_status(status), before or NEWEST, limit + 1)
    items = [documents.of_run(run, runtime.project) for run in runs[:limit]]
    return Page(items, items[-1].id if items and len(runs) > limit else None)


def search_attempts(runtime: Runtime, wanted: Wanted, before: int | None, limit: int) -> Page[Attempt]:
    for given in wanted:
        check_known("filter", given, Wanted.__annotations__)
    name, start, end = wanted.get("name"), wanted.get("start"), wanted.get("end")
    conditions = AttemptFilter(
        runtime.environment,
        jobs=(jobs_named(runtime.project, name) or [name]) if name else None,
        key=wanted.get("key"),
        status=read_status(wanted.get("status")),
        first_date=read_time(start, "start").isoformat()[:10] if start else None,
        last_date=read_time(end, "end").isoformat()[:10] if end else None,
        batch=wanted.get("batch"),
        context=wanted.get("context", {}),
    )
    return attempt_page(
        runtime, runtime.ledger.reports.search_attempt_ids(conditions, before or NEWEST, limit + 1), limit
    )


def attempt_page(runtime: Runtime, ids: Sequence[int], limit: int) -> Page[Attempt]:
    """One id more than `limit` says that there is another page."""
    found = runtime.ledger.reports.list_attempts(ids=ids[:limit])
    items = [documents.of_attempt(attempt, runtime.project) for attempt in found]
    return Page(items, items[-1].id if items and len(ids) > limit else None)
