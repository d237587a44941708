"""Stopping a run from another process."""

from tidebook.errors import UsageError
from tidebook.reports.lookup import find_run
from tidebook.runner.runtime import Runtime
from tidebook.runner.takeover import take_over


def stop_run(runtime: Runtime, run_id: int, force: bool) -> None:
    run = find_run(runtime, run_id)
    if not runtime.ledger.runs.request_stop(run_id, "by force" if force else "gently"):
        raise UsageError(f"Run {run_id} has already ended: {run.status}.")
    take_over(runtime.project, runtime.ledger, runtime.log, own_run=None)  # it may be dead, with its commands alive
