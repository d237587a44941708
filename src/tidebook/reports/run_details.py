"""One run or one attempt, with all that is known of it."""

import json
from dataclasses import dataclass
from typing import Any

from tidebook.invocation.arguments import read_status
from tidebook.invocation.record import obstacle
from tidebook.ledger.reports import NEWEST, RunReport
from tidebook.ledger.runs import Status
from tidebook.planning.parameters import SYSTEM
from tidebook.reports import serializers as documents
from tidebook.reports.lookup import find_attempt, find_run
from tidebook.reports.search import attempt_page
from tidebook.reports.serializers import Attempt, Page, Run
from tidebook.runner.runtime import Runtime
from tidebook.times import now

_MOST_STEPS = 200
_WORST_FIRST = (Status.FAILED, Status.ABORTED, Status.RUNNING, Status.WARNING)
# Guzzle's log view shows these among its fixed fields, or not at all.
_NOT_LISTED = ("job_config_name", "job_instance_id", "business_date", "batch_id", "stage_id", "dependency_graph")


@dataclass(frozen=True)
class Step:
    """One job, group, stage or batch within a run."""

    id: int
    kind: str
    name: str
    depth: int
    business_date: str | None
    status: Status
    started_at: str
    ended_at: str | None
    seconds: float | None
    message: str | None
    share: tuple[float, float]
    """Where it begins and ends in the time of the steps shown, from 0 to 1."""


@dataclass(frozen=True)
class RunDetail(Run):
    schedule: str | None
    params: dict[str, str]
    """Those of the call, with secrets masked."""
    stopping: bool
    cannot_retry: str | None
    counts: dict[str, int]
    """Its attempts by status."""
    telling_attempt: int | None
    """The latest of the attempts that explain its status."""
    steps: list[Step]
    """The last 200."""
    attempts: Page[Attempt]


@dataclass(frozen=True)
class AttemptDetail(Attempt):
    other_params: dict[str, dict[str, Any]]
    """Each with its `value` and the layer that it is `from`, apart from those that are fields."""
    findings: list[dict[str, Any]]


def run_detail(runtime: Runtime, run_id: int, status: str | None, before: int | None, limit: int) -> RunDetail:
    reports, run = runtime.ledger.reports, find_run(runtime, run_id)
    asked = reports.get_run_request(run_id)
    record, running = json.loads(asked.request or "null"), run.status == Status.RUNNING
    counts = reports.count_attempts(run_id)
    worst = None if run.status == Status.SUCCESS else next((one for one in _WORST_FIRST if one in counts), None)
    telling = reports.list_attempt_ids(run_id, worst, NEWEST, 1)
    ids = reports.list_attempt_ids(run_id, read_status(status), before or NEWEST, limit + 1)
    return RunDetail(
        **vars(documents.of_run(run, runtime.project)),
        schedule=(record or {}).get("schedule"),
        params={name: "***" if value is None else value for name, value in (record or {}).get("params", {}).items()},
        stopping=running and asked.stop is not None,
        cannot_retry="It has not ended." if running else obstacle(record),
        counts=counts,
        telling_attempt=next(iter(telling), None),
        steps=steps_of(runtime, run),
        attempts=attempt_page(runtime, ids, limit),
    )


def steps_of(runtime: Runtime, run: RunReport) -> list[Step]:
    """Each followed by those within it."""
    reports, running = runtime.ledger.reports.list_steps(run.id, _MOST_STEPS), run.status == Status.RUNNING
    if not reports:
        return []
    first = reports[0].started_at
    last = max(now() if running else 0, first + 1, *(step.ended_at or step.started_at for step in reports))
    paths: dict[int | None, tuple[int, ...]] = {}
    for step in reports:
        paths[step.id] = (*paths.get(step.parent_id, ()), step.id)
    return [
        Step(
            **{name: getattr(step, name) for name in ("id", "kind", "name", "business_date", "message")},
            **documents.timing(step.started_at, step.ended_at, runtime.project.timezone),
            depth=len(paths[step.id]) - 1,
            status=step.status,
            share=((step.started_at - first) / (last - first), ((step.ended_at or last) - first) / (last - first)),
        )
        for step in sorted(reports, key=lambda step: paths[step.id])
    ]


def attempt_detail(runtime: Runtime, attempt_id: int) -> AttemptDetail:
    attempt = find_attempt(runtime, attempt_id)
    params = {"environment": {"value": attempt.environment, "from": SYSTEM}, **attempt.params}
    return AttemptDetail(
        **vars(documents.of_attempt(attempt, runtime.project)),
        other_params={name: params[name] for name in sorted(params) if name not in _NOT_LISTED},
        findings=[
            {**finding._asdict(), "details": [detail._asdict() for detail in finding.details]}
            for finding in runtime.ledger.findings.list_for_attempt(attempt_id)
        ],
    )
