"""Stopping a run from another process."""

from tidebook.api.lookup import find_run
from tidebook.errors import UsageError
from tidebook.runner.session import Session
from tidebook.runner.takeover import take_over


def stop_run(session: Session, run_id: int, force: bool) -> None:
    run = find_run(session, run_id)
    if not session.ledger.runs.ask_to_stop(run_id, "by force" if force else "gently"):
        raise UsageError(f"Run {run_id} has already ended: {run.status}.")
    take_over(session.project, session.ledger, session.log, own_run=None)  # it may be dead, with its commands alive
