"""From the names on a command line to the jobs that are run."""

from collections.abc import Sequence

from tidebook.planning.plan import Planned
from tidebook.runner.alerts import queue_alerts, send_alerts
from tidebook.runner.binding import Binding
from tidebook.runner.call import Call
from tidebook.runner.job import run_job
from tidebook.runner.results import Result, worst
from tidebook.runner.run import Run
from tidebook.runner.session import Session
from tidebook.runner.survey import Survey


class Work:
    def __init__(self, session: Session, names: Sequence[str], call: Call) -> None:
        self.names = list(dict.fromkeys(names or session.project.jobs))
        self._bindings = [Binding(session, session.project.job(name), call) for name in self.names]

    def bindings(self, *, needed: bool = True) -> list[Binding]:
        return self._bindings

    def plan(self) -> list[Planned]:
        surveys = map(Survey, self._bindings)
        return [planned for survey in surveys for planned in survey.plan(survey.histories_now())]

    def do(self, run: Run) -> Result:
        parts = [run_job(run, binding) for binding in self._bindings]
        queue_alerts(run.session, run.id, zip(self._bindings, parts, strict=True))
        if not run.stop.reason:
            send_alerts(run.session)
        message = next((f"{part.name}: {part.message}" for part in parts if not part.status.ok), None)
        return Result("run", " ".join(self.names), worst([part.status for part in parts]), message, parts=parts)
