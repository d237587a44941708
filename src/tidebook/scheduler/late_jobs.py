"""Jobs that should have run and have not. Silence is a failure that no run will report."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from tidebook.config.graph import all_needs, jobs_named
from tidebook.config.project import Project
from tidebook.invocation.context import Caller
from tidebook.ledger.runs import Status
from tidebook.planning.timeline import timeline
from tidebook.planning.units import Window, gaps
from tidebook.reports.status import JobStatus, status_or_problem
from tidebook.runner.alerts import send_alerts
from tidebook.runner.alerts.message import new_alert
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.runtime import Runtime
from tidebook.runner.selection import Selection
from tidebook.runner.suggested_commands import run_command
from tidebook.scheduler.holds import Hold, holds_of
from tidebook.scheduler.state import Clockwork, clockworks
from tidebook.times import DAY, SECOND, Instant, to_datetime

_SLACK = 300 * SECOND
_RUNS_LOOKED_AT = 60


class Delay(NamedTuple):
    late: str | None = None
    """Why the job is late."""
    held_back: str | None = None
    """The failed stage that it waits behind."""


class Expectations:
    """When each job of one environment is expected to run."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._clockworks: dict[str, list[Clockwork]] = defaultdict(list)
        self._holds: dict[str, list[Hold]] = defaultdict(list)
        for clockwork in (one for one in clockworks(runtime) if one.environment == runtime.environment):
            for job in _jobs_run_by(runtime.project, clockwork.schedule.names):
                self._clockworks[job].append(clockwork)
        for batch in runtime.project.batches:
            holds = list(holds_of(runtime, batch))
            for job in _jobs_run_by(runtime.project, [batch]):
                self._holds[job] += holds

    def next_run(self, job: str) -> Instant | None:
        return min((clockwork.next_tick for clockwork in self._clockworks[job]), default=None)

    def delay(self, bound: BoundJob, status: JobStatus) -> Delay:
        runtime, name = self._runtime, bound.job.name
        times = runtime.ledger.reports.list_run_times(runtime.environment, name, _RUNS_LOOKED_AT)
        untried, held_back = self._untried(bound, status)
        if not (scheduled := self._clockworks[name]):
            overdue = None if status.counts.get("running") else self._overdue_window(bound, untried, times)
            return Delay(overdue, held_back)
        last_ran = times[-1] if times else 0
        if missed := _first(self._missed_tick(one, last_ran) for one in scheduled):
            return Delay(missed, held_back)
        if broke_off := _first(self._broke_off(one, last_ran) for one in scheduled):
            failure = _first(hold.failure for hold in self._holds[name])
            return Delay(held_back=failure) if failure else Delay(broke_off)
        return Delay(held_back=held_back)

    def _untried(self, bound: BoundJob, status: JobStatus) -> tuple[list[Window], str | None]:
        """The missing windows that no batch accounts for, and the failure that accounts for others."""
        untried: list[Window] = []
        failure = None
        for key, stretches in status.coverage.items() if bound.job.window else ():
            missing = stretches["missing"]
            for hold in (one for one in self._holds[bound.job.name] if {*one.context} <= {*key}):
                # A batch's date does the windows that end on it.
                held = [Window(*map(bound.timeline.floor, dates)) for dates in hold.dates]
                rest = [part for stretch in missing for part in gaps(stretch, held)]
                if rest != missing:
                    missing, failure = rest, failure or hold.failure
            untried += missing
        return untried, failure

    def _missed_tick(self, clockwork: Clockwork, last_ran: Instant) -> str | None:
        last, tick = clockwork.last, clockwork.next_tick
        if not last_ran < tick < self._runtime.as_of - _SLACK:
            return None
        when = f"{to_datetime(tick, clockwork.zone):%Y-%m-%d %H:%M}"
        is_running = last and clockwork.last_status == Status.RUNNING
        cause = f"its run {last.run_id} has not ended" if last and is_running else "no scheduler has fired it"
        return f"Schedule {clockwork.name} was due at {when}, and {cause}."

    def _broke_off(self, clockwork: Clockwork, last_ran: Instant) -> str | None:
        run_id = clockwork.last and clockwork.last.run_id
        ended_badly = clockwork.last_status in (Status.FAILED, Status.ABORTED)
        if run_id and ended_badly and last_ran < self._runtime.ledger.reports.get_run_request(run_id).as_of:
            return f"Run {run_id} of schedule {clockwork.name} ended before it came to this job."
        return None

    def _overdue_window(self, bound: BoundJob, untried: list[Window], times: list[Instant]) -> str | None:
        """The job's rhythm is a window's length, or the longest pause that its latest runs have made twice."""
        line, runtime = bound.timeline, self._runtime
        first = min((stretch.start for stretch in untried if stretch.end > line.due.start), default=None)
        if first is None:
            return None
        pauses = sorted(after - before for before, after in pairwise(times))
        rhythm = max([grid.step.average_micros if (grid := line.pieces[-1].grid) else DAY, *pauses[-2:-1]])
        if timeline(bound.job.window, runtime.project.timezone, runtime.as_of - rhythm - _SLACK).due.end <= first:
            return None
        since = f"{to_datetime(first, bound.zone):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        return f"Its window of {since} is overdue, and nothing has tried it."


def _jobs_run_by(project: Project, names: Iterable[str]) -> set[str]:
    listed = {job for name in names for job in jobs_named(project, name)}
    return listed | all_needs(project, listed)


def _first(texts: Iterable[str | None]) -> str | None:
    return next(filter(None, texts), None)


def alert_late(caller: Caller) -> None:
    with caller.runtime() as runtime:
        expectations = Expectations(runtime)
        for bound in Selection(runtime, (), caller.options()).distinct_jobs():
            name = bound.job.name
            settings = runtime.project.alerts_of(name, runtime.environment)
            channels = settings.channels if "late" in settings.on else {}
            if channels and (why := expectations.delay(bound, status_or_problem(bound, most_gaps=0)).late):
                command = run_command(bound, anywhere=True)
                body = f"{why}\n\nTo run it now:\n  {command}\n"
                alert = new_alert(bound, "late", body, status="late", commands=[command])
                runtime.writable_ledger().outbox.enqueue_late(runtime.environment, name, runtime.as_of, channels, alert)
        send_alerts(runtime)
