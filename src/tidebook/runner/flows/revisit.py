"""Whether a batch has reason to go back to a date that it has finished."""

from collections.abc import Iterable, Iterator

from tidebook.ledger.batches import BatchState
from tidebook.ledger.runs import Status
from tidebook.planning.plan import PendingRange, Reason, pending_ranges
from tidebook.planning.units import ALWAYS, Window
from tidebook.runner.flows.nodes import GroupNode, JobNode, with_needs
from tidebook.runner.planner import JobPlanner


def unsettled(jobs: Iterable[JobNode], finished: list[BatchState]) -> Iterator[Window]:
    """The stretches in which a job that has windows or dates has something to do."""
    for bound in (job.bound for job in jobs):
        if bound.job.window:
            yield from (want.stretch for want in _pending_ranges(JobPlanner(bound)))
        elif bound.unit_keys.is_dated:
            done = set()
            for key, history in JobPlanner(bound).histories_now().items():
                date = bound.unit_keys.time_of(key, ALWAYS)
                if history.stale or history.left_over or any(record.state != "done" for record in history.records):
                    yield date
                elif bound.unit_keys.is_own(key, any_date=True):
                    done.add(date)
            # A command that is new to the batch is not run for its past, but rows that the warehouse lacks are loaded.
            fills = bound.job.keeps_receipts or bound.job.action in ("sql", "component")
            yield from (s.window for s in finished if s.window not in done and (fills or s.status == Status.WARNING))


def has_work(stage: GroupNode) -> bool:
    """A job with neither windows nor dates counts only if it is stale, since its other work has no date."""
    for bound in (job.bound for job in with_needs(stage)):
        has_date = bound.job.window or bound.unit_keys.is_dated
        if (has_date or bound.job.needs) and any(
            has_date or w.reason == Reason.STALE for w in _pending_ranges(JobPlanner(bound))
        ):
            return True
    return False


def _pending_ranges(planner: JobPlanner) -> Iterator[PendingRange]:
    return (
        want for series in planner.series(planner.histories_now()) for want in pending_ranges(series, planner.rules)
    )
