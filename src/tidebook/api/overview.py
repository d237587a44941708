"""Every job at a glance, and one job in detail."""

from dataclasses import dataclass

from tidebook.ledger.runs import Status
from tidebook.reports import serializers as documents
from tidebook.reports.calendar import Calendar, calendar
from tidebook.reports.coverage import State
from tidebook.reports.parameters import usual_params
from tidebook.reports.search import search_runs
from tidebook.reports.status import JobStatus, status_or_problem
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.runtime import Runtime
from tidebook.scheduler.late_jobs import Expectations
from tidebook.scheduler.state import ScheduleStatus, clockworks
from tidebook.times import iso

_BROKEN_FIRST = ("failed", "late", "running", "missing", "stale", "in grace", "done")
_MOST_GAPS = 50
_MOST_RUNNING = 100


@dataclass(frozen=True)
class JobSummary(documents.Job):
    description: str
    module: str
    extent: tuple[str, str] | None
    """The first and last date or time that the strip covers."""
    strip: list[State]
    late: str | None
    """Why it is late."""
    held_back: str | None
    """The failed stage that it waits behind."""
    next_run: str | None
    health: str
    """Its state, or `late` where that is the worse news."""


@dataclass(frozen=True)
class JobDetail(JobSummary):
    needs: list[str]
    usual_params: dict[str, str]
    """What its group entry or its one schedule gives it, and a run of the job alone would lack."""
    calendar: Calendar


@dataclass(frozen=True)
class Overview:
    environment: str
    now: str
    jobs: list[JobSummary]
    """Broken first, each with its first gap only."""
    running: list[documents.Run]
    schedules: list[ScheduleStatus]


def overview_of(runtime: Runtime, bound_jobs: list[BoundJob]) -> Overview:
    expectations = Expectations(runtime)
    jobs = [_summary(bound, status_or_problem(bound, most_gaps=1), expectations) for bound in bound_jobs]
    running = search_runs(runtime, None, Status.RUNNING, None, _MOST_RUNNING).items
    return Overview(
        environment=runtime.environment,
        now=iso(runtime.now, runtime.project.timezone),
        jobs=sorted(jobs, key=lambda job: (_BROKEN_FIRST.index(job.health), job.name)),
        running=running,
        schedules=[clockwork.status() for clockwork in clockworks(runtime)],
    )


def job_detail(bound: BoundJob, until: str | None, key: str | None, keys_from: int) -> JobDetail:
    status = status_or_problem(bound, most_gaps=_MOST_GAPS)
    return JobDetail(
        **vars(_summary(bound, status, Expectations(bound.runtime))),
        needs=list(bound.job.needs),
        usual_params=usual_params(bound),
        calendar=calendar(bound, status, until, key, keys_from),
    )


def _summary(bound: BoundJob, status: JobStatus, expectations: Expectations) -> JobSummary:
    job, delay = bound.job, expectations.delay(bound, status)
    return JobSummary(
        **vars(documents.of_job(status)),
        description=job.description,
        module=job.action,
        extent=status.extent.bounds(status.zone) if job.window and status.strip else None,
        strip=status.strip,
        late=delay.late,
        held_back=delay.held_back,
        next_run=documents.time_json(expectations.next_run(job.name), status.zone),
        health="late" if delay.late and status.state != "failed" else status.state,
    )
