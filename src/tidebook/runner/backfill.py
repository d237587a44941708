"""What sets a backfill apart from a run: its units keep their parameter values, and are recorded before they begin."""

from collections.abc import Iterable
from contextlib import suppress

from tidebook.errors import Failure, Stopped, UsageError
from tidebook.ledger.backfills import BackfillRequest
from tidebook.runner import guards
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.earlier_settings import EarlierParams
from tidebook.runner.ledger_sync import sync_ledger_once
from tidebook.runner.planner import JobPlanner
from tidebook.runner.run import Run


def bind_earlier_params(bound: BoundJob) -> list[BoundJob]:
    """The binding, once for each set of values that its units are to be done with. Each plans only those units."""
    if not bound.keeps_params:
        return [bound]
    try:
        found = EarlierParams(bound, JobPlanner(bound).histories()).variants()
    except Failure:  # A value that cannot be had is reported when the call is checked.
        return [bound]
    restored = [bound.with_options(restored=values) for values in found]
    for one in restored:
        one.upstream = bound.upstream
    return restored


def record_backfill(run: Run, bound_jobs: Iterable[BoundJob]) -> None:
    """Record the units of all the jobs, so that the next run does those that this one does not reach."""
    requests = []
    for bound in (one for one in bound_jobs if one.has_history):
        with suppress(Failure, Stopped, UsageError):  # The job meets the same trouble in its turn, and reports it.
            # Where the ledger was lost, only the receipts know the earlier values.
            first = bind_earlier_params(bound)[0]
            sync_ledger_once(run, first, lambda: JobPlanner(first).discovered_items)  # noqa: B023 (called at once)
            for one in bind_earlier_params(bound) if bound.options.redo else ():
                planner = JobPlanner(one)
                histories = planner.histories()
                guards.check_not_renamed(one, is_new=not histories)
                units = [unit for unit, _ in planner.plan(histories)]
                requests.append(BackfillRequest(units, str(one.fingerprint.basis), one.context))
    run.ledger.backfills.add(run.runtime.environment, run.id, requests)
