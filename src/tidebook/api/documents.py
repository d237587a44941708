"""Results as plain data, with times in ISO 8601. `--json`, the HTTP API and the pages all show these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tidebook.config.project import Project
from tidebook.ledger.reports import AttemptReport, RunReport
from tidebook.ledger.runs import Status
from tidebook.planning.plan import Planned
from tidebook.planning.units import ALWAYS, Unit, Window
from tidebook.times import SECOND, Instant, iso

if TYPE_CHECKING:
    from tidebook.api.batches import BatchStatus
    from tidebook.api.status import JobStatus

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    older: int | None
    """Give it as `before` for the next page. None on the last."""


@dataclass(frozen=True)
class Run:
    id: int
    command: str
    names: list[str]
    environment: str
    status: Status
    started_at: str
    ended_at: str | None
    seconds: float | None
    message: str | None


@dataclass(frozen=True)
class Attempt:
    id: int
    run_id: int
    environment: str
    job: str
    unit: str
    label: str
    start: str | None
    end: str | None
    key: dict[str, str]
    number: int
    module: str
    reason: str
    business_date: str
    batch_id: int
    stage_id: int
    status: Status
    started_at: str
    ended_at: str | None
    seconds: float | None
    message: str | None
    row_count: int | None
    rejected: int | None
    params: Mapping[str, Any]


@dataclass(frozen=True)
class PlannedUnit:
    job: str
    unit: str
    label: str
    start: str | None
    end: str | None
    key: dict[str, str]
    reason: str


@dataclass(frozen=True)
class Gap:
    start: str | None
    end: str | None
    label: str
    bounds: tuple[str, str] | None
    """The `start` and `end` of a backfill of it."""
    key: dict[str, str]
    state: str
    units: int
    command: str
    message: str | None
    run_id: int | None
    attempt_id: int | None


@dataclass(frozen=True)
class Job:
    name: str
    state: str
    start: str | None
    end: str | None
    units: dict[str, int]
    rows: int | None
    last_success: str | None
    watermark: str | None
    problem: str | None
    gaps: list[Gap]


@dataclass(frozen=True)
class Stage:
    id: int
    status: Status
    run_id: int | None
    message: str | None


@dataclass(frozen=True)
class BatchDate:
    batch_id: int
    start: str | None
    end: str | None
    label: str
    status: Status
    stages: dict[str, Stage]


@dataclass(frozen=True)
class Batch:
    name: str
    context: dict[str, str]
    command: str
    dates: list[BatchDate]


def time_json(instant: Instant | None, zone: tzinfo) -> str | None:
    return None if instant is None else iso(instant, zone)


def window_json(window: Window, zone: tzinfo) -> dict[str, Any]:
    return {name: time_json(None if window == ALWAYS else edge, zone) for name, edge in window._asdict().items()}


def unit_json(unit: Unit, zone: tzinfo) -> dict[str, Any]:
    return {"job": unit.job, "unit": unit.id, **window_json(unit.window, zone), "key": dict(unit.key)}


def timing(started_at: Instant, ended_at: Instant | None, zone: tzinfo) -> dict[str, Any]:
    seconds = None if ended_at is None else (ended_at - started_at) / SECOND
    return {"started_at": iso(started_at, zone), "ended_at": time_json(ended_at, zone), "seconds": seconds}


def of_run(run: RunReport, project: Project) -> Run:
    times = timing(run.started_at, run.ended_at, project.timezone)
    return Run(**{**run._asdict(), **times, "names": run.names.split()})


def of_attempt(attempt: AttemptReport, project: Project) -> Attempt:
    times = timing(attempt.started_at, attempt.ended_at, project.timezone)
    return Attempt(**{**attempt._asdict(), **times, **_labelled(attempt.unit, project)})


def of_planned(planned: Planned, project: Project) -> PlannedUnit:
    return PlannedUnit(**_labelled(planned.unit, project), reason=planned.reason)


def _labelled(unit: Unit, project: Project) -> dict[str, Any]:
    zone = project.zone_of(project.jobs[unit.job]) if unit.job in project.jobs else project.timezone
    return {**unit_json(unit, zone), "label": unit.describe(zone)}


def of_job(job: JobStatus) -> Job:
    gaps = [
        Gap(
            **window_json(gap.stretch, job.zone),
            label=Unit(job.name, gap.key, gap.stretch).describe(job.zone),
            bounds=None if gap.stretch == ALWAYS else gap.stretch.bounds(job.zone),
            key=dict(gap.key),
            **{name: getattr(gap, name) for name in ("state", "units", "command", "message", "run_id", "attempt_id")},
        )
        for gap in job.gaps
    ]
    return Job(
        name=job.name,
        state=job.state,
        **window_json(job.extent, job.zone),
        units={str(state): count for state, count in job.counts.items()},
        rows=job.rows,
        last_success=time_json(job.last_success, job.zone),
        watermark=time_json(job.watermark, job.zone),
        problem=job.problem,
        gaps=gaps,
    )


def of_batch(batch: BatchStatus) -> Batch:
    dates = [
        BatchDate(
            batch_id=date.id,
            **window_json(date.window, batch.zone),
            label=date.window.describe(batch.zone),
            status=date.status,
            stages={name: Stage(s.id, s.status, s.run_id, s.message) for name, s in date.stages.items()},
        )
        for date in batch.dates
    ]
    return Batch(batch.name, dict(batch.context), batch.command, dates)
