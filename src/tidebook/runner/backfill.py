"""What sets a backfill apart from a run: its units keep their parameter values, and are recorded before they begin."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from tidebook.errors import Failure, Stopped, UsageError
from tidebook.ledger.backfills import Request
from tidebook.runner import guards, receipts
from tidebook.runner.binding import BoundJob
from tidebook.runner.earlier_params import EarlierParams
from tidebook.runner.run import Run
from tidebook.runner.survey import JobPlanner


def variants(binding: BoundJob) -> list[BoundJob]:
    """The binding, once for each set of values that its units are to be done with. Each plans only those units."""
    if not binding.keeps_params:
        return [binding]
    try:
        found = EarlierParams(binding, JobPlanner(binding).histories()).variants()
    except Failure:  # A value that cannot be had is reported when the call is checked.
        return [binding]
    restored = [BoundJob(binding.runtime, binding.job, replace(binding.call, restored=values)) for values in found]
    for one in restored:
        one.upstream = binding.upstream
    return restored


def record_backfill(run: Run, bindings: Iterable[BoundJob]) -> None:
    """Record the units of all the jobs, so that the next run does those that this one does not reach."""
    requests = []
    for binding in (one for one in bindings if one.job.settles or one.identity.is_dated):
        with suppress(Failure, Stopped, UsageError):  # The job meets the same trouble in its turn, and reports it.
            # Where the ledger was lost, only the receipts know the earlier values.
            first = variants(binding)[0]
            receipts.mend_once(run, first, lambda: JobPlanner(first).found)  # noqa: B023 (called at once)
            for one in variants(binding) if binding.call.redo else ():
                survey = JobPlanner(one)
                histories = survey.histories()
                guards.check_not_renamed(one, is_new=not histories)
                units = [unit for unit, _ in survey.plan(histories)]
                requests.append(Request(units, one.identity.basis_text, one.context))
    run.ledger.backfills.add(run.runtime.environment, run.id, requests)
