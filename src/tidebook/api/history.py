"""Past runs and their logs."""

from collections.abc import Iterator
from typing import NamedTuple

from tidebook.errors import UsageError, suggest
from tidebook.ledger.reports import AttemptReport, RunReport
from tidebook.ledger.runs import Status
from tidebook.runner.logs import Line, log_path, read_log
from tidebook.runner.session import Session
from tidebook.runner.takeover import dead_runs


class PastRun(NamedTuple):
    run: RunReport
    attempts: list[AttemptReport]


def past_runs(session: Session, name: str | None, status: str | None, limit: int) -> list[PastRun]:
    ledger = session.ledger
    status = read_status(status)
    if name and name not in session.project.names and not ledger.reports.runs(name=name, limit=1):
        raise UsageError(f"Nothing is called `{name}`.{suggest(name, session.project.names)}")
    runs = ledger.reports.runs(name=name, limit=limit, environment=session.environment, status=status)
    return [
        PastRun(run, seen_attempts(session, ledger.reports.attempts(run_id=run.id)[::-1]))
        for run in seen_runs(session, runs)
    ]


def log_lines(session: Session, run_id: int | None, attempt_id: int | None) -> Iterator[Line]:
    if attempt_id is not None:
        if not (attempts := session.ledger.reports.attempts(attempt_id=attempt_id, run_id=run_id)):
            raise UsageError(f"There is no attempt {attempt_id}. `tidebook history --attempts` lists them.")
        run_id = attempts[0].run_id
    run_id = _find(session, run_id).id
    if not (path := log_path(session.project, run_id, attempt_id)).exists():
        raise UsageError(f"The log {path} is not there. It is on the machine that did the run, unless it was pruned.")
    return read_log(session.project, run_id, attempt_id)


def _find(session: Session, run_id: int | None) -> RunReport:
    if runs := session.ledger.reports.runs(run_id=run_id, limit=1):
        return runs[0]
    raise UsageError("Nothing has run yet." if run_id is None else f"There is no run {run_id}. See `tidebook history`.")


def read_status(text: str | None) -> str | None:
    if text and text.upper() not in list(Status):
        raise UsageError(f"`{text.upper()}` is not a status.{suggest(text, Status)}")
    return text.upper() if text else None


def seen_runs(session: Session, runs: list[RunReport]) -> list[RunReport]:
    """A run whose process has died shows as ABORTED at once, though the next run is the one to record that."""
    dead = dead_runs(session.ledger) if any(run.status == Status.RUNNING for run in runs) else {}
    return [run._replace(status=Status.ABORTED, message="Its process died.") if run.id in dead else run for run in runs]


def seen_attempts(session: Session, attempts: list[AttemptReport]) -> list[AttemptReport]:
    """Likewise for the attempts of such a run, until their commands have been ended and their units freed."""
    run_ids = {attempt.run_id for attempt in attempts if attempt.status == Status.RUNNING}
    runs = seen_runs(session, [run for run_id in run_ids for run in session.ledger.reports.runs(run_id=run_id)])
    lost = {(run.id, Status.RUNNING) for run in runs if run.status == Status.ABORTED}
    return [a._replace(status=Status.ABORTED) if (a.run_id, a.status) in lost else a for a in attempts]
