"""Bringing the ledger in line with the destinations. Where the two disagree, the receipts are right.

This one step recovers from a crash between a commit and its ledger entry, a lost ledger and a lost warehouse.
"""

from collections.abc import Iterable
from contextlib import suppress

from tidebook.errors import Failure
from tidebook.ledger.notes import Notes
from tidebook.ledger.units import Success
from tidebook.planning.units import Key, Unit
from tidebook.receipts import Receipt
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.planner import JobPlanner
from tidebook.runner.run import Run
from tidebook.runner.runtime import Runtime
from tidebook.runner.targets import check_other_writers, is_own_receipt, open_targets
from tidebook.times import Instant
from tidebook.wording import counted


def sync_ledger(bound: BoundJob, keys: Iterable[Key]) -> None:
    """Record what was committed but never reached the ledger, and forget what a destination no longer has."""
    runtime, job = bound.runtime, bound.job
    if not job.keeps_receipts:
        return
    # The ledger is read first. A commit comes before its entry, so a unit that is missing below is really gone.
    looked_at, recorded = runtime.ledger.units.list_tokens(runtime.environment, job.name)
    found: dict[str, Receipt] = {}
    for destination in open_targets(bound, {*keys, *(unit.key for unit in recorded.values())}):
        receipts = destination.receipts()
        check_other_writers(bound, destination, receipts)
        found.update((receipt.token, receipt) for receipt in receipts if is_own_receipt(bound, receipt))
    if found.keys() == recorded.keys():
        return
    lost = [recorded[token] for token in recorded.keys() - found.keys()]
    unrecorded = [_as_success(found[token]) for token in found.keys() - recorded.keys()]
    if count := runtime.ledger.units.sync_with_receipts(
        runtime.environment,
        bound.context,
        lost=lost,
        found=unrecorded,
        looked_at=looked_at,
        planned_from=bound.timeline.due.start,
    ):
        runtime.log.notice(f"{job.name}: updated {counted(count, 'unit')} in the ledger to match the destination.")


def sync_ledger_once(run: Run, planner: JobPlanner) -> None:
    """Sync the ledger for a job, unless this run has done so already for the same destination.

    A batch runs a job for date after date, and reading all its receipts each time would take quadratic time.
    """
    bound, job = planner.bound, planner.job
    destination = [(name, bound.values.get(name)) for name in sorted(bound.used_by(job.to) - {"business_date"})]
    if (which := (job.name, *destination)) in run.synced_targets:
        return
    if job.keeps_receipts:
        sync_ledger(bound, planner.discovered_items)
    elif job.window or bound.unit_keys.is_dated:
        with suppress(Failure):  # The attempts report the same error.
            if runs_in_warehouse(bound):
                _forget_if_warehouse_changed(bound)
    run.synced_targets.add(which)


def _as_success(receipt: Receipt) -> tuple[Unit, Success, Instant]:
    done = (receipt.token, receipt.as_of, receipt.began_at, receipt.basis, receipt.version)
    return receipt.unit, Success(*done, *receipt.pulled, receipt.watermark), receipt.changed_at


def runs_in_warehouse(bound: BoundJob) -> bool:
    """Whether the job is SQL or a component that runs in the default connection. Such a job leaves no receipts."""
    job = bound.job
    return job.action in ("sql", "component") and job.connection == "warehouse" and not bound.compute


def warehouse_ids(runtime: Runtime) -> Notes:
    """The notes that give, for each job, the id of the database that its finished units ran in."""
    return runtime.ledger.notes(f"warehouses/{runtime.environment}")


def _forget_if_warehouse_changed(bound: BoundJob) -> None:
    """Forget a job's finished units if the warehouse is not the database that they ran in, so that they run again."""
    from tidebook.engines.identity import database_id

    runtime, job = bound.runtime, bound.job
    notes = warehouse_ids(runtime)
    if (before := notes.get(job.name)) != (now := database_id(runtime.connector_context(bound.scope), job.connection)):
        if before:
            runtime.log.notice(f"{job.name}: the warehouse is a new database, so all of the job's units run again.")
            runtime.ledger.units.forget_job(runtime.environment, job.name)
        notes.set(job.name, now)
