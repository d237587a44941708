"""Looks up past runs and attempts, and reads their logs."""

from collections.abc import Iterator
from typing import NamedTuple

from tidebook.errors import NotFound, UsageError, suggest
from tidebook.invocation.arguments import parse_status
from tidebook.ledger.reports import NEWEST, AttemptReport, RunReport
from tidebook.runner.logs import Line, log_path, read_log
from tidebook.runner.runtime import Runtime


class PastRun(NamedTuple):
    """A run with its attempts, oldest first."""

    run: RunReport
    attempts: list[AttemptReport]


def list_past_runs(runtime: Runtime, name: str | None, status: str | None, limit: int) -> list[PastRun]:
    """List runs, newest first. `name` may be one that has since been removed from the project."""
    ledger = runtime.ledger
    if (
        name
        and name not in runtime.project.names
        and not ledger.reports.list_runs(runtime.environment, name, None, NEWEST, 1)
    ):
        raise UsageError(f"Nothing is called `{name}`.{suggest(name, runtime.project.names)}")
    runs = ledger.reports.list_runs(runtime.environment, name or None, parse_status(status), NEWEST, limit)
    return [PastRun(run, ledger.reports.list_attempts(run_id=run.id)[::-1]) for run in runs]


def read_log_lines(runtime: Runtime, run_id: int | None, attempt_id: int | None, name: str | None) -> Iterator[Line]:
    """Read the log of an attempt or a run. The default is the latest run, or the latest that included `name`."""
    if name and run_id is None and attempt_id is None:
        if not (latest := list_past_runs(runtime, name, None, 1)):
            raise NotFound(f"`{name}` has not run yet.")
        run_id = latest[0].run.id
    run_id = find_run(runtime, run_id).id if attempt_id is None else find_attempt(runtime, attempt_id, run_id).run_id
    if not (path := log_path(runtime.project, run_id, attempt_id)).exists():
        raise UsageError(f"The log {path} is not there. It is on the machine that did the run, unless it was pruned.")
    return read_log(runtime.project, run_id, attempt_id)


def find_run(runtime: Runtime, run_id: int | None) -> RunReport:
    """Return a run, or the latest if there is no id. Raises NotFound."""
    if not (run := runtime.ledger.reports.get_run(run_id)):
        raise NotFound(
            "Nothing has run yet." if run_id is None else f"There is no run {run_id}. See `tidebook history`."
        )
    return run


def find_attempt(runtime: Runtime, attempt_id: int, run_id: int | None = None) -> AttemptReport:
    """Return an attempt, which must belong to `run_id` if that is given. Raises NotFound."""
    if not (attempts := runtime.ledger.reports.list_attempts(attempt_id=attempt_id)):
        raise NotFound(f"There is no attempt {attempt_id}. `tidebook history --attempts` lists them.")
    if run_id not in (None, attempts[0].run_id):
        raise NotFound(f"Attempt {attempt_id} belongs to run {attempts[0].run_id}.")
    return attempts[0]
