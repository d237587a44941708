"""Past runs and their logs."""

from collections.abc import Iterator
from typing import NamedTuple

from tidebook.errors import NotFound, UsageError, suggest
from tidebook.invocation.arguments import read_status
from tidebook.ledger.reports import NEWEST, AttemptReport, RunReport
from tidebook.reports.lookup import find_attempt, find_run
from tidebook.runner.logs import Line, log_path, read_log
from tidebook.runner.runtime import Runtime


class PastRun(NamedTuple):
    run: RunReport
    attempts: list[AttemptReport]


def past_runs(runtime: Runtime, name: str | None, status: str | None, limit: int) -> list[PastRun]:
    ledger = runtime.ledger
    if (
        name
        and name not in runtime.project.names
        and not ledger.reports.list_runs(runtime.environment, name, None, NEWEST, 1)
    ):
        raise UsageError(f"Nothing is called `{name}`.{suggest(name, runtime.project.names)}")
    runs = ledger.reports.list_runs(runtime.environment, name or None, read_status(status), NEWEST, limit)
    return [PastRun(run, ledger.reports.list_attempts(run_id=run.id)[::-1]) for run in runs]


def log_lines(runtime: Runtime, run_id: int | None, attempt_id: int | None, name: str | None) -> Iterator[Line]:
    if name and run_id is None and attempt_id is None:
        if not (latest := past_runs(runtime, name, None, 1)):
            raise NotFound(f"`{name}` has not run yet.")
        run_id = latest[0].run.id
    run_id = find_run(runtime, run_id).id if attempt_id is None else find_attempt(runtime, attempt_id, run_id).run_id
    if not (path := log_path(runtime.project, run_id, attempt_id)).exists():
        raise UsageError(f"The log {path} is not there. It is on the machine that did the run, unless it was pruned.")
    return read_log(runtime.project, run_id, attempt_id)
