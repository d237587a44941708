"""Opening and closing a batch's dates by hand."""

from contextlib import suppress

from tidebook.errors import Failure, UsageError
from tidebook.invocation.arguments import When, check_known, read_range
from tidebook.ledger.runs import Status
from tidebook.planning.timeline import timeline
from tidebook.planning.units import Unit, Window
from tidebook.runner.bound_job import BoundJob, RunOptions
from tidebook.runner.flows.batch import BatchNode
from tidebook.runner.flows.batch_dates import MAX_DATES, BatchDates
from tidebook.runner.planner import JobPlanner
from tidebook.runner.runtime import Runtime


def open_dates(runtime: Runtime, name: str, options: RunOptions, start: When, end: When | None) -> int:
    """A date that has ended is opened again."""
    dates, stretch = _read(runtime, name, options, start, end)
    return dates.open(_windows(dates, stretch), again=True)


def abort_dates(runtime: Runtime, name: str, options: RunOptions, start: When, end: When | None) -> int:
    """A date that was never opened is closed too, so that `run` will pass over it."""
    dates, stretch = _read(runtime, name, options, start, end)
    dates.open(_windows(dates, stretch))
    if not (unfinished := [state for state in dates.states(stretch) if not state.status.ok]):
        raise UsageError(
            f"Batch `{name}` has finished {stretch.describe(dates.bound.zone)}: there is nothing to abort."
        )
    runtime.ledger.batches.abort([state.id for state in unfinished])
    batch = BatchNode(runtime, name, options)
    begun = (state for state in unfinished if any(stage.status != Status.OPEN for stage in state.stages.values()))
    for job in (job for state in begun for job in batch.jobs_at(state)):
        with suppress(Failure):  # the job takes a value that this call does not have
            _give_up(job.bound)
    return len(unfinished)


def _give_up(bound: BoundJob) -> None:
    """A job that goes by the business date has no window to skip, so its failure would stand for ever."""
    runtime = bound.runtime
    if bound.unit_keys.is_dated:
        failed = [
            Unit(bound.job.name, key, record.window)
            for key, history in JobPlanner(bound).histories().items()
            for record in history.records
            if record.state == "failed" and bound.unit_keys.is_own(key)
        ]
        runtime.ledger.units.clear_failures(runtime.environment, bound.context, failed)


def _read(runtime: Runtime, name: str, options: RunOptions, start: When, end: When | None) -> tuple[BatchDates, Window]:
    check_known("batch", name, runtime.project.batches)
    dates = BatchDates(runtime, name, options)
    return dates, read_range(start, end, dates.bound.zone)


def _windows(dates: BatchDates, stretch: Window) -> list[Window]:
    runtime, bound = dates.runtime, dates.bound
    line = timeline(bound.job.window, runtime.project.timezone, max(runtime.as_of, stretch.end))
    if not (whole := line.widen(stretch)):
        raise UsageError(f"The `window` of batch `{dates.name}` has no date in {stretch.describe(bound.zone)}.")
    if line.count(whole) > MAX_DATES:
        raise UsageError(f"That is over the limit of {MAX_DATES:,} dates.")
    return list(line.windows(whole))
