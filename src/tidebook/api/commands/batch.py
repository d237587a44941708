"""Opening and closing a batch's dates by hand."""

from tidebook.api.arguments import When, check_known, read_range
from tidebook.errors import UsageError
from tidebook.planning.timeline import timeline
from tidebook.planning.units import Window
from tidebook.runner.batch_dates import MAX_DATES, BatchDates
from tidebook.runner.call import Call
from tidebook.runner.session import Session


def open_dates(session: Session, name: str, call: Call, start: When, end: When | None) -> int:
    """A date that has ended is opened again."""
    dates, stretch = _read(session, name, call, start, end)
    return dates.open(_windows(dates, stretch), again=True)


def abort_dates(session: Session, name: str, call: Call, start: When, end: When | None) -> int:
    """A date that was never opened is closed too, so that `run` will pass over it."""
    dates, stretch = _read(session, name, call, start, end)
    dates.open(_windows(dates, stretch))
    if not (unfinished := [state.id for state in dates.states(stretch) if not state.status.ok]):
        raise UsageError(
            f"Batch `{name}` has finished {stretch.describe(dates.binding.zone)}: there is nothing to abort."
        )
    session.ledger.batches.abort(unfinished)
    return len(unfinished)


def _read(session: Session, name: str, call: Call, start: When, end: When | None) -> tuple[BatchDates, Window]:
    check_known("batch", name, session.project.batches)
    dates = BatchDates(session, name, call)
    return dates, read_range(start, end, dates.binding.zone)


def _windows(dates: BatchDates, stretch: Window) -> list[Window]:
    session, binding = dates.session, dates.binding
    line = timeline(binding.job.window, session.project.timezone, max(session.as_of, stretch.end))
    if not (whole := line.widen(stretch)):
        raise UsageError(f"The `window` of batch `{dates.name}` has no date in {stretch.describe(binding.zone)}.")
    if line.count(whole) > MAX_DATES:
        raise UsageError(f"That is over the limit of {MAX_DATES:,} dates.")
    return list(line.windows(whole))
