"""Whether a batch has reason to go back to a date that it has finished."""

from collections.abc import Iterable, Iterator

from tidebook.ledger.batches import BatchState
from tidebook.ledger.runs import Status
from tidebook.planning.plan import Reason, Want, wants
from tidebook.planning.units import ALWAYS, Window
from tidebook.runner.flow import GroupNode, JobNode, with_needs
from tidebook.runner.survey import JobPlanner


def unsettled(jobs: Iterable[JobNode], finished: list[BatchState]) -> Iterator[Window]:
    """The stretches in which a job that has windows or dates has something to do."""
    for binding in (job.binding for job in jobs):
        if binding.job.window:
            yield from (want.stretch for want in _wants(JobPlanner(binding)))
        elif binding.identity.is_dated:
            done = set()
            for key, history in JobPlanner(binding).histories_now().items():
                date = binding.identity.time_of(key, ALWAYS)
                if history.stale or history.left_over or any(record.state != "done" for record in history.records):
                    yield date
                elif binding.identity.is_own(key, any_date=True):
                    done.add(date)
            # A command that is new to the batch is not run for its past, but rows that the warehouse lacks are loaded.
            fills = binding.job.keeps_receipts or binding.job.action in ("sql", "component")
            yield from (s.window for s in finished if s.window not in done and (fills or s.status == Status.WARNING))


def has_work(stage: GroupNode) -> bool:
    """A job with neither windows nor dates counts only if it is stale, since its other work has no date."""
    for binding in (job.binding for job in with_needs(stage)):
        has_date = binding.job.window or binding.identity.is_dated
        if (has_date or binding.job.needs) and any(
            has_date or w.reason == Reason.STALE for w in _wants(JobPlanner(binding))
        ):
            return True
    return False


def _wants(survey: JobPlanner) -> Iterator[Want]:
    return (want for series in survey.series(survey.histories_now()) for want in wants(series, survey.rules))
