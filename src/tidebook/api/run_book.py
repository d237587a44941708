"""`Project.runs`: starting runs in the background, and looking runs and attempts up."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Unpack

from tidebook.api import documents, launch, repeat, run_detail
from tidebook.api.documents import Attempt, Page, PlannedUnit, Run
from tidebook.api.outputs import Rejects, rejects_of
from tidebook.api.request import When
from tidebook.api.schedules import Clockwork
from tidebook.api.search import Wanted, search_attempts, search_runs
from tidebook.errors import UsageError
from tidebook.ledger.runs import Status
from tidebook.runner.logs import Line, tail_log
from tidebook.runner.results import Observer
from tidebook.runner.session import Session
from tidebook.runner.work import Work

if TYPE_CHECKING:
    from tidebook.api.project import Project

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Request:
    """What to run. With `start` and `end`, or with `keys`, it is a backfill."""

    name: str
    params: Mapping[str, str] = field(default_factory=dict)
    date: When | None = None
    environment: str | None = None
    start: When | None = None
    end: When | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    threads: int | None = None
    full: bool = False
    partial: bool = False
    resume: bool = False
    session: bool = False
    stages: Sequence[str] = ()

    @property
    def command(self) -> str:
        return "backfill" if self.start or self.end or self.keys else "run"

    def work(self, project: Project, session: Session) -> Work:
        call = project.call(date=self.date, partial=self.partial, resume=self.resume, threads=self.threads)
        call = replace(call, full=self.full, session=self.session, stages=tuple(self.stages))
        if self.command == "run":
            return project.work(session, [self.name], call)
        if (self.start is None) != (self.end is None):
            raise UsageError("A backfill needs both `start` and `end`.")
        if self.date or self.full:
            raise UsageError("A backfill takes its range from `start` and `end`. Leave out `date` and `full`.")
        return project.backfill_work(session, self.name, self.start, self.end, replace(call, keys=dict(self.keys)))


class RunBook:
    def __init__(self, project: Project) -> None:
        self._project = project

    def _asked_by(self, request: Request) -> Project:
        project = self._project.using(environment=request.environment, params=request.params)
        project.observer = Observer()  # what is said while the call is checked is not meant for this process
        return project

    def plan(self, request: Request) -> list[PlannedUnit]:
        """The units that `start` would do."""
        project = self._asked_by(request)
        with project.session() as session:
            return [documents.of_planned(one, project.config) for one in request.work(project, session).plan()]

    def start(self, request: Request) -> int:
        """Check the call, start it in a process of its own, and return the run's id at once."""
        project = self._asked_by(request)
        with project.session() as session:
            work = request.work(project, session)
            record, parts = repeat.record_call(session, work), [launch.Part(work.names, work.call)]
            order = launch.Order(project.config, project.environment, session.as_of, request.command, record, parts)
            return launch.spawn(session, launch.reserve(session, order), order)

    def retry(self, run_id: int) -> int:
        """Start a run's call again as of the same moment, so with the same dates, and return the new run's id."""
        run = self.get(run_id, limit=0)
        if run.cannot_retry:
            raise UsageError(f"Run {run_id} cannot be repeated. {run.cannot_retry}")
        project = self._project.using(environment=run.environment)
        with project.session() as session:
            as_of, record, _ = session.ledger.browse.asked(run_id)
            session.as_of, request = as_of, json.loads(record or "")
            if "schedule" in request:
                order = Clockwork(session, request["schedule"]).order(as_of)
            else:
                work = project.work(session, run.names, repeat.recorded_call(request))
                parts = [launch.Part(work.names, work.call)]
                order = launch.Order(project.config, run.environment, as_of, run.command, record, parts)
            return launch.spawn(session, launch.reserve(session, order), order)

    def get(
        self, run_id: int, *, status: str | None = None, before: int | None = None, limit: int = 50
    ) -> run_detail.RunDetail:
        """The other arguments choose its page of attempts."""
        with self._project.session() as session:
            return run_detail.run_detail(session, run_id, status, before, limit)

    def wait(self, run_id: int) -> run_detail.RunDetail:
        """Return when the run has ended."""
        with self._project.session() as session:
            while run_detail.find_run(session, run_id).status == Status.RUNNING:
                time.sleep(_POLL_SECONDS)
        return self.get(run_id)

    def attempt(self, attempt_id: int) -> run_detail.AttemptDetail:
        with self._project.session() as session:
            return run_detail.attempt_detail(session, attempt_id)

    def tail(self, run_id: int, attempt_id: int | None = None, *, lines: int = 300) -> list[Line]:
        """The end of a log. It is empty if the log is on another machine, or has not begun."""
        with self._project.session() as session:
            run_detail.find_run(session, run_id)
        return tail_log(self._project.config, run_id, attempt_id, lines)

    def rejects(self, attempt_id: int, *, limit: int = 100) -> Rejects:
        """The rejected rows that the destination now holds for an attempt's unit."""
        with self._project.session() as session:
            attempt = run_detail.find_attempt(session, attempt_id)
        return rejects_of(self._project, attempt, limit)

    def search(
        self, name: str | None = None, *, status: str | None = None, before: int | None = None, limit: int = 50
    ) -> Page[Run]:
        """Runs, newest first."""
        with self._project.session() as session:
            return search_runs(session, name, status, before, limit)

    def attempts(self, *, before: int | None = None, limit: int = 50, **wanted: Unpack[Wanted]) -> Page[Attempt]:
        """Attempts, newest first."""
        with self._project.session() as session:
            return search_attempts(session, wanted, before, limit)
