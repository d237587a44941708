"""A run that changes nothing. Schemas flow from job to job through empty tables that stand in for the real ones."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from tidebook.connectors.context import Item
from tidebook.dryrun.actions import Rehearsal
from tidebook.dryrun.report import DryJob, Unknown
from tidebook.dryrun.sampling import sampling_task, with_variables
from tidebook.dryrun.scratch import Shadows
from tidebook.errors import Failure
from tidebook.ledger.batches import BatchState
from tidebook.planning.units import ALWAYS, Unit, Window
from tidebook.runner.batch import BatchNode
from tidebook.runner.binding import BoundJob
from tidebook.runner.flow import JobNode
from tidebook.runner.survey import JobPlanner
from tidebook.runner.work import Work

__all__ = ["DryJob", "dry_run", "jobs_to_try"]

_MOST_KEYS = 100


def dry_run(bindings: Iterable[BoundJob]) -> list[DryJob]:
    with closing(Shadows()) as shadows:
        return [_job(binding, shadows).masked(binding.runtime.secrets) for binding in bindings]


def jobs_to_try(work: Work) -> list[BoundJob]:
    in_batches = (job for batch in work.batches for job in _at_latest_date(batch))
    return [job.binding for job in (*in_batches, *work.loose_jobs)]


def _at_latest_date(batch: BatchNode) -> list[JobNode]:
    try:
        return batch.jobs_at(BatchState.unopened(_latest_window(batch.binding)))
    except Unknown:
        return batch.all_jobs


def _job(binding: BoundJob, shadows: Shadows) -> DryJob:
    job, shown = binding.job, DryJob(binding.job.name, binding.job.action)
    rehearsal = Rehearsal(shadows, shown, binding.call.session)
    try:
        for unit, item in _units(binding, shown):
            shown.unit = shown.unit or unit.describe(binding.zone)
            with sampling_task(binding, unit, item) as bare:
                try:
                    task = with_variables(bare)
                except Failure as error:
                    raise Unknown(str(error)) from error
                rehearsal.do(replace(task, job=job))
    except Unknown as reason:
        shown.unknown.append(str(reason))
        shadows.unseen_jobs.append(job.name)
    except Failure as error:
        shown.errors.append(str(error))
        shadows.unseen_jobs.append(job.name)
    return shown


def _units(binding: BoundJob, shown: DryJob) -> Iterator[tuple[Unit, Item]]:
    """The latest window of each key of `for_each`, since each may have tables of its own. Of rows and files, one."""
    job = binding.job
    try:
        items = [item for item in JobPlanner(binding).items.values() if not item.waits_for]
    except Failure as error:
        if job.each_row:
            raise Unknown(str(error)) from error
        items = []  # Reading the source will say what is wrong with it.
    if not items and job.each_row:
        raise Unknown("`each_row` gives no row yet, so there is no unit to try.")
    by_key = {tuple(pair for pair in item.key if pair[0] in job.for_each): item for item in reversed(items)}
    chosen = [*reversed(by_key.values())] or [*binding.identity.items()]
    if len(chosen) > _MOST_KEYS:
        shown.unknown.append(f"Only the first {_MOST_KEYS} of {len(chosen):,} keys were tried.")
    window = _latest_window(binding) if job.window else ALWAYS
    return ((Unit(job.name, item.key, window), item) for item in chosen[:_MOST_KEYS])


def _latest_window(binding: BoundJob) -> Window:
    timeline = binding.timeline
    asked = binding.within and timeline.widen(binding.within)
    end = asked.end if asked else min(timeline.due.end, (binding.within or ALWAYS).end)
    for stretch in (Window(end - 1, end), Window(timeline.due.start, timeline.due.start + 1)):
        if window := next(timeline.windows(stretch), None):
            return window
    raise Unknown("No window has ended yet, so there is no unit to try.")
