"""Works out when a schedule is due, and fires it.

A tick is claimed in a ledger transaction, so any number of servers may poll the same schedules.
"""

import json
from dataclasses import dataclass
from functools import partial

from tidebook.errors import needs_extra
from tidebook.invocation.arguments import check_known
from tidebook.invocation.background import BackgroundRun, RunPart, reserve, spawn
from tidebook.ledger.runs import Status
from tidebook.ledger.schedules import ScheduleRecord
from tidebook.reports.serializers import serialize_time
from tidebook.runner.bound_job import RunOptions
from tidebook.runner.runtime import Runtime
from tidebook.runner.takeover import take_over
from tidebook.times import Instant, to_datetime, to_instant


@dataclass(frozen=True)
class ScheduleStatus:
    """A schedule with its last and next run."""

    name: str
    cron: str
    timezone: str
    environment: str
    run: list[str]
    next_run: str | None
    """In the past if a tick is waiting for a server, or for the schedule's earlier run to end."""
    last_run: int | None
    last_status: Status | None


class ScheduleState:
    """One schedule, with what the ledger has recorded of its last firing."""

    def __init__(self, runtime: Runtime, name: str) -> None:
        check_known("schedule", name, runtime.project.schedules)
        self.runtime, self.name, self.schedule = runtime, name, runtime.project.schedules[name]
        self.zone = self.schedule.timezone or runtime.project.timezone
        self.environment = self.schedule.environment or runtime.environment
        self.rule = f"{self.schedule.cron} {self.zone}"
        self.last = self._read()

    def _read(self) -> ScheduleRecord | None:
        return self.runtime.ledger.schedules.get(self.environment, self.name)

    @property
    def next_tick(self) -> Instant:
        """The first tick that has not been fired. A new or edited schedule does not catch up on the past."""
        with needs_extra("web", "A schedule"):
            from cronsim import CronSim

        after = self.last.through if self.last and self.last.rule == self.rule else self.runtime.as_of
        ticks = (to_instant(tick, self.zone) for tick in CronSim(self.schedule.cron, to_datetime(after, self.zone)))
        # When clocks go back, cronsim gives the first 01:30 again if asked at the second 01:15.
        return next(tick for tick in ticks if tick > after)

    @property
    def last_status(self) -> Status | None:
        return self.last.status if self.last else None

    def background_run(self, as_of: Instant) -> BackgroundRun:
        """Describe the run that this schedule starts."""
        parts = [
            RunPart([item.name], RunOptions(invocation=self.schedule.params_of(item))) for item in self.schedule.run
        ]
        record = json.dumps({"schedule": self.name})
        return BackgroundRun(self.runtime.project, self.environment, as_of, "schedule", record, parts)

    def fire_if_due(self) -> int | None:
        """Start a run and return its id, if a tick is due and the previous run has ended.

        A firing whose process died before it began is repeated.
        """
        runtime = self.runtime
        if self.last and self.last.abandoned:
            # Recording the death first keeps a process that is slow to start from taking the run up after all.
            take_over(runtime.project, runtime.writable_ledger(), runtime.log, own_run=None)
            self.last = self._read()
        last, now = self.last, runtime.as_of
        advance = partial(runtime.writable_ledger().schedules.advance, self.environment, self.name, last, self.rule)
        if last is None or last.rule != self.rule:
            return advance(now, None)
        lost = last.status == Status.ABORTED and last.unstarted
        if last.status == Status.RUNNING or last.abandoned or not (lost or self.next_tick <= now):
            return None
        spec = self.background_run(now)
        run_id = advance(max(now, last.through), lambda: reserve(runtime, spec))
        return run_id and spawn(runtime, run_id, spec)

    def status(self) -> ScheduleStatus:
        return ScheduleStatus(
            name=self.name,
            cron=self.schedule.cron,
            timezone=str(self.zone),
            environment=self.environment,
            run=self.schedule.names,
            next_run=serialize_time(self.next_tick, self.runtime.project.timezone),
            last_run=self.last.run_id if self.last else None,
            last_status=self.last_status,
        )


def load_schedules(runtime: Runtime) -> list[ScheduleState]:
    return [ScheduleState(runtime, name) for name in runtime.project.schedules]
