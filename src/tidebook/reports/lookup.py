"""Runs and attempts as they are now, which for a process that has died is not yet what the ledger says."""

from tidebook.errors import NotFound
from tidebook.ledger.reports import AttemptReport, RunReport
from tidebook.ledger.runs import Status
from tidebook.runner.runtime import Runtime
from tidebook.runner.takeover import dead_runs


def find_run(runtime: Runtime, run_id: int | None) -> RunReport:
    """With no id, the latest."""
    if not (run := runtime.ledger.reports.get_run(run_id)):
        raise NotFound(
            "Nothing has run yet." if run_id is None else f"There is no run {run_id}. See `tidebook history`."
        )
    return seen_runs(runtime, [run])[0]


def find_attempt(runtime: Runtime, attempt_id: int, run_id: int | None = None) -> AttemptReport:
    if not (attempts := runtime.ledger.reports.list_attempts(attempt_id=attempt_id)):
        raise NotFound(f"There is no attempt {attempt_id}. `tidebook history --attempts` lists them.")
    if run_id not in (None, attempts[0].run_id):
        raise NotFound(f"Attempt {attempt_id} belongs to run {attempts[0].run_id}.")
    return seen_attempts(runtime, attempts)[0]


def seen_runs(runtime: Runtime, runs: list[RunReport]) -> list[RunReport]:
    """A run whose process has died shows as ABORTED at once, though the next run is the one to record that."""
    dead = dead_runs(runtime.ledger) if any(run.status == Status.RUNNING for run in runs) else {}
    return [run._replace(status=Status.ABORTED, message="Its process died.") if run.id in dead else run for run in runs]


def seen_attempts(runtime: Runtime, attempts: list[AttemptReport]) -> list[AttemptReport]:
    """Likewise for the attempts of such a run, until their commands have been ended and their units freed."""
    run_ids = {attempt.run_id for attempt in attempts if attempt.status == Status.RUNNING}
    runs = seen_runs(runtime, [run for run_id in run_ids if (run := runtime.ledger.reports.get_run(run_id))])
    lost = {(run.id, Status.RUNNING) for run in runs if run.status == Status.ABORTED}
    return [a._replace(status=Status.ABORTED) if (a.run_id, a.status) in lost else a for a in attempts]
