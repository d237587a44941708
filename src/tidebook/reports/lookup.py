"""Looking up a run or an attempt by its id, with an error for one that does not exist."""

from tidebook.errors import NotFound
from tidebook.ledger.reports import AttemptReport, RunReport
from tidebook.runner.runtime import Runtime


def find_run(runtime: Runtime, run_id: int | None) -> RunReport:
    """With no id, the latest."""
    if not (run := runtime.ledger.reports.get_run(run_id)):
        raise NotFound(
            "Nothing has run yet." if run_id is None else f"There is no run {run_id}. See `tidebook history`."
        )
    return run


def find_attempt(runtime: Runtime, attempt_id: int, run_id: int | None = None) -> AttemptReport:
    if not (attempts := runtime.ledger.reports.list_attempts(attempt_id=attempt_id)):
        raise NotFound(f"There is no attempt {attempt_id}. `tidebook history --attempts` lists them.")
    if run_id not in (None, attempts[0].run_id):
        raise NotFound(f"Attempt {attempt_id} belongs to run {attempts[0].run_id}.")
    return attempts[0]
