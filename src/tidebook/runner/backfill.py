"""What sets a backfill apart from a run: its units keep their parameter values, and are recorded before they begin."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from tidebook.errors import Failure, Stopped, UsageError
from tidebook.ledger.backfills import BackfillRequest
from tidebook.runner import guards, receipts
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.earlier_params import EarlierParams
from tidebook.runner.planner import JobPlanner
from tidebook.runner.run import Run


def variants(bound: BoundJob) -> list[BoundJob]:
    """The binding, once for each set of values that its units are to be done with. Each plans only those units."""
    if not bound.keeps_params:
        return [bound]
    try:
        found = EarlierParams(bound, JobPlanner(bound).histories()).variants()
    except Failure:  # A value that cannot be had is reported when the call is checked.
        return [bound]
    restored = [BoundJob(bound.runtime, bound.job, replace(bound.options, restored=values)) for values in found]
    for one in restored:
        one.upstream = bound.upstream
    return restored


def record_backfill(run: Run, bound_jobs: Iterable[BoundJob]) -> None:
    """Record the units of all the jobs, so that the next run does those that this one does not reach."""
    requests = []
    for bound in (one for one in bound_jobs if one.job.settles or one.identity.is_dated):
        with suppress(Failure, Stopped, UsageError):  # The job meets the same trouble in its turn, and reports it.
            # Where the ledger was lost, only the receipts know the earlier values.
            first = variants(bound)[0]
            receipts.mend_once(run, first, lambda: JobPlanner(first).found)  # noqa: B023 (called at once)
            for one in variants(bound) if bound.options.redo else ():
                planner = JobPlanner(one)
                histories = planner.histories()
                guards.check_not_renamed(one, is_new=not histories)
                units = [unit for unit, _ in planner.plan(histories)]
                requests.append(BackfillRequest(units, one.identity.basis_text, one.context))
    run.ledger.backfills.add(run.runtime.environment, run.id, requests)
