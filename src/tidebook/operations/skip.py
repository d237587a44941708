"""Closing a job's windows by hand."""

from dataclasses import replace

from tidebook.errors import UsageError
from tidebook.invocation.arguments import When, read_range
from tidebook.invocation.checks import checked_work
from tidebook.planning.plan import UNDONE, Reason, plan
from tidebook.planning.units import Unit
from tidebook.runner.bound_job import RunOptions
from tidebook.runner.ledger_sync import sync_ledger
from tidebook.runner.planner import JobPlanner
from tidebook.runner.runtime import Runtime
from tidebook.runner.takeover import take_over


def skip(runtime: Runtime, name: str, start: When, end: When | None, options: RunOptions) -> list[Unit]:
    job = runtime.project.job(name)
    if not job.window:
        raise UsageError(f"Job `{name}` has no `window` to skip. For a batch's date, use `tidebook batch abort`.")
    within = read_range(start, end, runtime.project.zone_of(job))
    planner = JobPlanner(checked_work(runtime, [name], replace(options, within=within)).listed()[0])
    ledger = runtime.writable_ledger()
    take_over(runtime.project, ledger, runtime.log, None)
    sync_ledger(planner.bound, planner.items)  # or a window that is loaded could be taken for missing
    planned = plan(name, planner.series(planner.histories()), planner.rules)
    undone = {unit: reason for unit, reason in planned if reason in UNDONE}
    # Those that are due only because of a backfill are simply done again, and `--full` must not pass over them.
    skipped = [unit for unit, reason in undone.items() if reason != Reason.LEFT_OVER]
    ledger.units.skip(runtime.environment, planner.bound.context, skipped)
    ledger.backfills.cancel(runtime.environment, planner.bound.context, undone)
    return list(undone)
