"""Jobs that should have run and have not. Silence is a failure that no run will report."""

from collections import defaultdict
from itertools import pairwise

from tidebook.api.caller import Caller
from tidebook.api.commands.status.jobs import JobStatus, status_or_problem
from tidebook.api.schedules.clockwork import Clockwork, clockworks
from tidebook.config.graph import all_needs, jobs_named
from tidebook.ledger.runs import Status
from tidebook.planning.timeline import timeline
from tidebook.runner.advice import run_command
from tidebook.runner.alerts import send_alerts, settings
from tidebook.runner.alerts.message import alert_json
from tidebook.runner.binding import Binding
from tidebook.runner.session import Session
from tidebook.runner.work import Work
from tidebook.times import DAY, SECOND, Instant, to_datetime

_SLACK = 300 * SECOND
_RUNS_LOOKED_AT = 60


class Expectations:
    """When each job of one environment is expected to run."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._clockworks: dict[str, list[Clockwork]] = defaultdict(list)
        for clockwork in (one for one in clockworks(session) if one.environment == session.environment):
            listed = {job for name in clockwork.schedule.names for job in jobs_named(session.project, name)}
            for job in listed | all_needs(session.project, listed):
                self._clockworks[job].append(clockwork)

    def next_run(self, job: str) -> Instant | None:
        return min((clockwork.next_tick for clockwork in self._clockworks[job]), default=None)

    def lateness(self, binding: Binding, status: JobStatus) -> str | None:
        """Why the job is late, if it is."""
        session, name = self._session, binding.job.name
        times = session.ledger.browse.run_times(session.environment, name, _RUNS_LOOKED_AT)
        if scheduled := self._clockworks[name]:
            return next(filter(None, (self._missed_tick(one, times[-1] if times else 0) for one in scheduled)), None)
        return None if status.counts.get("running") else self._overdue_window(binding, status, times)

    def _missed_tick(self, clockwork: Clockwork, last_ran: Instant) -> str | None:
        last, tick = clockwork.last, clockwork.next_tick
        if last_ran < tick < self._session.as_of - _SLACK:
            when = f"{to_datetime(tick, clockwork.zone):%Y-%m-%d %H:%M}"
            held = last and clockwork.last_status == Status.RUNNING
            cause = f"its run {last.run_id} has not ended" if last and held else "no scheduler has fired it"
            return f"Schedule {clockwork.name} was due at {when}, and {cause}."
        broke_off = clockwork.last_status in (Status.FAILED, Status.ABORTED)
        if last and last.run_id and broke_off and last_ran < self._session.ledger.browse.asked(last.run_id).as_of:
            return f"Run {last.run_id} of schedule {clockwork.name} ended before it came to this job."
        return None

    def _overdue_window(self, binding: Binding, status: JobStatus, times: list[Instant]) -> str | None:
        """The job's rhythm is a window's length, or the longest pause that its latest runs have made twice."""
        line, session = binding.timeline, self._session
        untried = (stretch for found in status.coverage.values() for stretch in found["missing"])
        first = min((stretch.start for stretch in untried if stretch.end > line.due.start), default=None)
        if binding.job.window is None or first is None:
            return None
        pauses = sorted(after - before for before, after in pairwise(times))
        rhythm = max([grid.step.about if (grid := line.pieces[-1].grid) else DAY, *pauses[-2:-1]])
        if timeline(binding.job.window, session.project.timezone, session.as_of - rhythm - _SLACK).due.end <= first:
            return None
        since = f"{to_datetime(first, binding.zone):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        return f"Its window of {since} is overdue, and nothing has tried it."


def alert_late(caller: Caller) -> None:
    with caller.session() as session:
        expectations = Expectations(session)
        for binding in Work(session, (), caller.call()).every_job():
            name = binding.job.name
            channels = [channel for channel, _ in settings(session.project, name).items()]
            if channels and (why := expectations.lateness(binding, status_or_problem(binding, most_gaps=0))):
                command = run_command(binding, anywhere=True)
                body = f"{why}\n\nTo run it now:\n  {command}\n"
                alert = alert_json(binding, "late", body, status="late", commands=[command])
                session.writable_ledger().outbox.queue_late(session.environment, name, session.as_of, channels, alert)
        send_alerts(session)
