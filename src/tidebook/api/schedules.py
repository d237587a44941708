"""`Project.schedules`: firing schedules and alerting on late jobs."""

from tidebook.invocation.context import Invocation
from tidebook.scheduler.late_jobs import alert_late_jobs
from tidebook.scheduler.state import ScheduleStatus, load_schedules


class Schedules:
    """The project's schedules. Any number of processes may call these methods at once."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation

    def status(self) -> list[ScheduleStatus]:
        """Report each schedule's last and next run."""
        with self._invocation.runtime() as runtime:
            return [state.status() for state in load_schedules(runtime)]

    def fire(self) -> dict[str, int]:
        """Start one run for each due schedule, however many ticks it has missed, and return the run ids by name."""
        with self._invocation.runtime() as runtime:
            return {one.name: run_id for one in load_schedules(runtime) if (run_id := one.fire_if_due())}

    def alert_late(self) -> None:
        """Alert on each late job, at most once a day, and send the alerts that are waiting in the outbox."""
        invocation = self._invocation
        named = (schedule.environment for schedule in invocation.config.schedules.values())
        for environment in dict.fromkeys(filter(None, (invocation.environment, *named))):
            alert_late_jobs(invocation.using(environment))
