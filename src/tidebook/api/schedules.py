"""`Project.schedules`."""

from tidebook.invocation.context import Caller
from tidebook.scheduler.late_jobs import alert_late
from tidebook.scheduler.state import ScheduleStatus, clockworks


class Schedules:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def status(self) -> list[ScheduleStatus]:
        with self._caller.runtime() as runtime:
            return [clockwork.status() for clockwork in clockworks(runtime)]

    def fire(self) -> dict[str, int]:
        """Start a run for each schedule that is due, however many ticks it has missed, and return their ids."""
        with self._caller.runtime() as runtime:
            return {one.name: run_id for one in clockworks(runtime) if (run_id := one.fire_if_due())}

    def alert_late(self) -> None:
        """Alert on each late job, at most once a day, and send what waits in the outbox."""
        caller = self._caller
        named = (schedule.environment for schedule in caller.config.schedules.values())
        for environment in dict.fromkeys(filter(None, (caller.environment, *named))):
            alert_late(caller.using(environment))
