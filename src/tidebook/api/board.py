"""`Project.board`: how jobs, groups and batches stand."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tidebook.api import documents
from tidebook.api.batches import batch_statuses
from tidebook.api.coverage import Calendar, calendar
from tidebook.api.flows import (
    FlowSummary,
    GroupGraph,
    Prompt,
    flow_summaries,
    group_graph,
    outputs,
    prompts,
    usual_params,
)
from tidebook.api.late import Expectations
from tidebook.api.outputs import Output
from tidebook.api.schedules import ScheduleStatus, clockworks
from tidebook.api.search import search_runs
from tidebook.api.status import JobStatus, State, status_or_problem
from tidebook.errors import NotFound, suggest
from tidebook.ledger.runs import Status
from tidebook.runner.batch import BatchNode
from tidebook.runner.binding import Binding
from tidebook.runner.work import Work
from tidebook.times import iso

if TYPE_CHECKING:
    from tidebook.api.project import Project

_BROKEN_FIRST = ("failed", "late", "running", "missing", "stale", "in grace", "done")
_MOST_GAPS = 50
_DATES_A_PAGE = 60


@dataclass(frozen=True)
class JobSummary(documents.Job):
    description: str
    module: str
    extent: tuple[str, str] | None
    """The first and last date or time that the strip covers."""
    strip: list[State]
    late: str | None
    """Why it is late."""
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


@dataclass(frozen=True)
class BatchTable(documents.Batch):
    stages: list[str]
    counts: dict[str, int]
    """All its dates by status. `dates` holds one page of them, newest first."""
    next_dates: int | None
    """Give it as `dates_from` for the next page."""


class Board:
    def __init__(self, project: Project) -> None:
        self._project = project

    def overview(self) -> Overview:
        project = self._project
        with project.session() as session:
            expectations = Expectations(session)
            jobs = [
                _summary(binding, status_or_problem(binding, most_gaps=1), expectations)
                for binding in Work(session, (), project.call()).every_job()
            ]
            running = search_runs(session, None, Status.RUNNING, None, 100).items
            return Overview(
                environment=project.environment,
                now=iso(session.now, project.config.timezone),
                jobs=sorted(jobs, key=lambda job: (_BROKEN_FIRST.index(job.health), job.name)),
                running=[run for run in running if run.status == Status.RUNNING],
                schedules=[clockwork.status() for clockwork in clockworks(session)],
            )

    def job(self, name: str, *, until: str | None = None, key: str | None = None, keys_from: int = 0) -> JobDetail:
        """Its calendar has the four months up to the date `until`, for one key such as `region=eu` or for all."""
        self._check(name, "job", "jobs")
        with self._project.session() as session:
            work = Work(session, (), self._project.call())
            listed = (binding for binding in work.every_job() if binding.job.name == name)
            binding = next(listed, None) or Binding(session, session.project.jobs[name], work.call)
            status = status_or_problem(binding, most_gaps=_MOST_GAPS)
            return JobDetail(
                **vars(_summary(binding, status, Expectations(session))),
                needs=list(binding.job.needs),
                usual_params=usual_params(binding),
                calendar=calendar(binding, status, until, key, keys_from),
            )

    def flows(self) -> list[FlowSummary]:
        """Every group and batch, with its latest run."""
        with self._project.session() as session:
            return flow_summaries(session)

    def group(self, name: str) -> GroupGraph:
        self._check(name, "group", "groups")
        with self._project.session() as session:
            return group_graph(session, name)

    def outputs(self, group: str) -> list[Output]:
        """The schema of each table that a group writes. This opens their databases."""
        self._check(group, "group", "groups")
        return outputs(self._project, group)

    def batch(self, name: str, *, dates_from: int = 0) -> list[BatchTable]:
        """Dates by stages, for each context that the batch has been run in."""
        self._check(name, "batch", "batches")
        with self._project.session() as session:
            statuses = batch_statuses(BatchNode(session, name, self._project.call()))
        end = dates_from + _DATES_A_PAGE
        return [
            BatchTable(
                **vars(documents.of_batch(status._replace(dates=status.dates[::-1][dates_from:end]))),
                stages=status.stages,
                counts=dict(Counter(str(date.status) for date in status.dates)),
                next_dates=end if len(status.dates) > end else None,
            )
            for status in statuses
        ]

    def prompts(self, name: str) -> list[Prompt]:
        """The context columns and parameters that a run of this job, group or batch takes."""
        return prompts(self._project, name)

    def _check(self, name: str, kind: str, section: str) -> None:
        if name not in (known := getattr(self._project.config, section)):
            raise NotFound(f"There is no {kind} `{name}`.{suggest(name, known)}")


def _summary(binding: Binding, status: JobStatus, expectations: Expectations) -> JobSummary:
    late, job = expectations.lateness(binding, status), binding.job
    return JobSummary(
        **vars(documents.of_job(status)),
        description=job.description,
        module=job.action,
        extent=status.extent.bounds(status.zone) if job.window and status.strip else None,
        strip=status.strip,
        late=late,
        next_run=documents.time_json(expectations.next_run(job.name), status.zone),
        health="late" if late and status.state != "failed" else status.state,
    )
