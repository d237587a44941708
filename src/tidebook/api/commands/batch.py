"""Opening and closing a batch's dates by hand."""

from tidebook.api.arguments import When, check_known, read_range
from tidebook.errors import UsageError
from tidebook.planning.timeline import timeline
from tidebook.planning.units import Window
from tidebook.runner.batch_dates import MAX_DATES, BatchDates
from tidebook.runner.call import Call
from tidebook.runner.runtime import Runtime


def open_dates(runtime: Runtime, name: str, call: Call, start: When, end: When | None) -> int:
    """A date that has ended is opened again."""
    dates, stretch = _read(runtime, name, call, start, end)
    return dates.open(_windows(dates, stretch), again=True)


def abort_dates(runtime: Runtime, name: str, call: Call, start: When, end: When | None) -> int:
    """A date that was never opened is closed too, so that `run` will pass over it."""
    dates, stretch = _read(runtime, name, call, start, end)
    dates.open(_windows(dates, stretch))
    if not (unfinished := [state.id for state in dates.states(stretch) if not state.status.ok]):
        raise UsageError(
            f"Batch `{name}` has finished {stretch.describe(dates.binding.zone)}: there is nothing to abort."
        )
    runtime.ledger.batches.abort(unfinished)
    return len(unfinished)


def _read(runtime: Runtime, name: str, call: Call, start: When, end: When | None) -> tuple[BatchDates, Window]:
    check_known("batch", name, runtime.project.batches)
    dates = BatchDates(runtime, name, call)
    return dates, read_range(start, end, dates.binding.zone)


def _windows(dates: BatchDates, stretch: Window) -> list[Window]:
    runtime, binding = dates.runtime, dates.binding
    line = timeline(binding.job.window, runtime.project.timezone, max(runtime.as_of, stretch.end))
    if not (whole := line.widen(stretch)):
        raise UsageError(f"The `window` of batch `{dates.name}` has no date in {stretch.describe(binding.zone)}.")
    if line.count(whole) > MAX_DATES:
        raise UsageError(f"That is over the limit of {MAX_DATES:,} dates.")
    return list(line.windows(whole))
