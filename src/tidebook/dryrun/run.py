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
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.flows.batch import BatchNode
from tidebook.runner.flows.nodes import JobNode
from tidebook.runner.planner import JobPlanner
from tidebook.runner.selection import Selection

__all__ = ["DryJob", "dry_run", "select_jobs"]

_MAX_KEYS = 100


def dry_run(bound_jobs: Iterable[BoundJob]) -> list[DryJob]:
    with closing(Shadows()) as shadows:
        return [_dry_run_job(bound, shadows).masked(bound.runtime.secrets) for bound in bound_jobs]


def select_jobs(selection: Selection) -> list[BoundJob]:
    in_batches = (job for batch in selection.batches for job in _jobs_at_latest_date(batch))
    return [job.bound for job in (*in_batches, *selection.loose_jobs)]


def _jobs_at_latest_date(batch: BatchNode) -> list[JobNode]:
    try:
        return batch.jobs_at(BatchState.unopened(_latest_window(batch.bound)))
    except Unknown:
        return batch.all_jobs


def _dry_run_job(bound: BoundJob, shadows: Shadows) -> DryJob:
    job, shown = bound.job, DryJob(bound.job.name, bound.job.action)
    rehearsal = Rehearsal(shadows, shown, bound.options.session)
    try:
        for unit, item in _units_to_try(bound, shown):
            shown.unit = shown.unit or unit.describe(bound.zone)
            with sampling_task(bound, unit, item) as bare:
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


def _units_to_try(bound: BoundJob, shown: DryJob) -> Iterator[tuple[Unit, Item]]:
    """The latest window of each key of `for_each`, since each may have tables of its own. Of rows and files, one."""
    job = bound.job
    try:
        items = [item for item in JobPlanner(bound).items.values() if not item.waits_for]
    except Failure as error:
        if job.each_row:
            raise Unknown(str(error)) from error
        items = []  # Reading the source will say what is wrong with it.
    if not items and job.each_row:
        raise Unknown("`each_row` gives no row yet, so there is no unit to try.")
    by_key = {tuple(pair for pair in item.key if pair[0] in job.for_each): item for item in reversed(items)}
    chosen = [*reversed(by_key.values())] or [*bound.unit_keys.items()]
    if len(chosen) > _MAX_KEYS:
        shown.unknown.append(f"Only the first {_MAX_KEYS} of {len(chosen):,} keys were tried.")
    window = _latest_window(bound) if job.window else ALWAYS
    return ((Unit(job.name, item.key, window), item) for item in chosen[:_MAX_KEYS])


def _latest_window(bound: BoundJob) -> Window:
    timeline = bound.timeline
    asked = bound.within and timeline.widen(bound.within)
    end = asked.end if asked else min(timeline.due.end, (bound.within or ALWAYS).end)
    for stretch in (Window(end - 1, end), Window(timeline.due.start, timeline.due.start + 1)):
        if window := next(timeline.windows(stretch), None):
            return window
    raise Unknown("No window has ended yet, so there is no unit to try.")
