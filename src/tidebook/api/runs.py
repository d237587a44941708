"""`Project.runs`: starting runs in the background, and looking runs and attempts up."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Unpack

from tidebook.errors import UsageError
from tidebook.invocation import background
from tidebook.invocation.arguments import When
from tidebook.invocation.checks import backfill_work, checked_work
from tidebook.invocation.context import Caller
from tidebook.invocation.record import record_call, recorded_call
from tidebook.ledger.runs import Status
from tidebook.reports.lookup import find_attempt, find_run
from tidebook.reports.rejects import Rejects, rejects_of
from tidebook.reports.run_details import AttemptDetail, RunDetail, attempt_detail, run_detail
from tidebook.reports.search import Wanted, search_attempts, search_runs
from tidebook.reports.serializers import Attempt, Page, PlannedUnit, Run, of_planned
from tidebook.runner.logs import Line, tail_log
from tidebook.runner.results import Observer
from tidebook.runner.runtime import Runtime
from tidebook.runner.selection import Selection
from tidebook.scheduler.state import Clockwork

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
    current_params: bool = False

    @property
    def command(self) -> str:
        return "backfill" if self.start or self.end or self.keys else "run"

    def selection(self, caller: Caller, runtime: Runtime) -> Selection:
        options = caller.options(date=self.date, partial=self.partial, resume=self.resume, threads=self.threads)
        options = replace(options, full=self.full, session=self.session, stages=tuple(self.stages))
        if self.command == "run":
            return checked_work(runtime, [self.name], options)
        if self.date or self.full:
            raise UsageError("A backfill takes its range from `start` and `end`. Leave out `date` and `full`.")
        options = replace(options, keys=dict(self.keys), keeps_params=not self.current_params)
        return backfill_work(runtime, self.name, self.start, self.end, options)


class RunBook:
    def __init__(self, caller: Caller) -> None:
        # What is said while a call is checked is not meant for this process.
        self._caller = replace(caller, observer=Observer())

    def plan(self, request: Request) -> list[PlannedUnit]:
        """The units that `start` would do."""
        caller = self._caller.using(request.environment, request.params)
        with caller.runtime() as runtime:
            return [of_planned(one, caller.config) for one in request.selection(caller, runtime).plan()]

    def start(self, request: Request) -> int:
        """Check the call, start it in a process of its own, and return the run's id at once."""
        caller = self._caller.using(request.environment, request.params)
        with caller.runtime() as runtime:
            return background.start(runtime, _order(runtime, request.command, request.selection(caller, runtime)))

    def retry(self, run_id: int) -> int:
        """Start a run's call again as of the same moment, so with the same dates, and return the new run's id."""
        run = self.get(run_id, limit=0)
        if run.cannot_retry:
            raise UsageError(f"Run {run_id} cannot be repeated. {run.cannot_retry}")
        with self._caller.using(run.environment).runtime() as runtime:
            asked = runtime.ledger.reports.get_run_request(run_id)
            runtime.as_of, record = asked.as_of, json.loads(asked.request or "")
            if "schedule" in record:
                order = Clockwork(runtime, record["schedule"]).order(asked.as_of)
            else:
                order = _order(runtime, run.command, checked_work(runtime, run.names, recorded_call(record)))
            return background.start(runtime, order)

    def get(self, run_id: int, *, status: str | None = None, before: int | None = None, limit: int = 50) -> RunDetail:
        """The other arguments choose its page of attempts."""
        with self._caller.runtime() as runtime:
            return run_detail(runtime, run_id, status, before, limit)

    def wait(self, run_id: int) -> RunDetail:
        """Return when the run has ended."""
        with self._caller.runtime() as runtime:
            while find_run(runtime, run_id).status == Status.RUNNING:
                time.sleep(_POLL_SECONDS)
        return self.get(run_id)

    def attempt(self, attempt_id: int) -> AttemptDetail:
        with self._caller.runtime() as runtime:
            return attempt_detail(runtime, attempt_id)

    def tail(self, run_id: int, attempt_id: int | None = None, *, lines: int = 300) -> list[Line]:
        """The end of a log. It is empty if the log is on another machine, or has not begun."""
        with self._caller.runtime() as runtime:
            if attempt_id is None:
                find_run(runtime, run_id)
            else:
                find_attempt(runtime, attempt_id, run_id)
        return tail_log(self._caller.config, run_id, attempt_id, lines)

    def rejects(self, attempt_id: int, *, limit: int = 100) -> Rejects:
        """The rejected rows that the destination now holds for an attempt's unit."""
        with self._caller.runtime() as runtime:
            attempt = find_attempt(runtime, attempt_id)
        return rejects_of(self._caller, attempt, limit)

    def search(
        self, name: str | None = None, *, status: str | None = None, before: int | None = None, limit: int = 50
    ) -> Page[Run]:
        """Runs, newest first."""
        with self._caller.runtime() as runtime:
            return search_runs(runtime, name, status, before, limit)

    def attempts(self, *, before: int | None = None, limit: int = 50, **wanted: Unpack[Wanted]) -> Page[Attempt]:
        """Attempts, newest first."""
        with self._caller.runtime() as runtime:
            return search_attempts(runtime, wanted, before, limit)


def _order(runtime: Runtime, command: str, selection: Selection) -> background.Order:
    record, parts = record_call(runtime, selection), [background.Part(selection.names, selection.options)]
    return background.Order(runtime.project, runtime.environment, runtime.as_of, command, record, parts)
