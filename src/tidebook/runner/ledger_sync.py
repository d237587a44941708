"""Bringing the ledger in line with the destinations. Where the two disagree, the receipts are right.

This one step recovers from a crash between a commit and its ledger entry, a lost ledger and a lost warehouse.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

from tidebook.connectors.receipts import Receipt
from tidebook.errors import Failure
from tidebook.ledger.notes import Notes
from tidebook.ledger.units import Success
from tidebook.planning.units import Key, Unit
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.run import Run
from tidebook.runner.runtime import Runtime
from tidebook.runner.targets import check_other_writers, is_own_receipt, open_targets
from tidebook.times import Instant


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
        runtime.log.notice(f"{job.name}: mended {count:,} of the ledger's units from the destination's receipts.")


def sync_ledger_once(run: Run, bound: BoundJob, keys: Callable[[], Iterable[Key]]) -> None:
    """A batch asks for a job date after date, and reading all its receipts each time would take quadratic time."""
    destination = [(name, bound.values.get(name)) for name in sorted(bound.used_by(bound.job.to) - {"business_date"})]
    job = bound.job
    if (which := (job.name, *destination)) in run.synced_targets:
        return
    if job.keeps_receipts:
        sync_ledger(bound, keys())
    elif job.window or bound.unit_keys.is_dated:
        with suppress(Failure):  # the attempts will meet the same trouble, and report it
            if runs_in_warehouse(bound):
                _notice_new_warehouse(bound)
    run.synced_targets.add(which)


def _as_success(receipt: Receipt) -> tuple[Unit, Success, Instant]:
    done = (receipt.token, receipt.as_of, receipt.began_at, receipt.basis, receipt.version)
    return receipt.unit, Success(*done, *receipt.pulled, receipt.watermark), receipt.changed_at


def runs_in_warehouse(bound: BoundJob) -> bool:
    """Whether the job's statements leave their results there, with no receipts."""
    job = bound.job
    return job.action in ("sql", "component") and job.connection == "warehouse" and not bound.compute


def warehouse_ids(runtime: Runtime) -> Notes:
    """By job, the id of the database that its finished units ran in."""
    return runtime.ledger.notes(f"warehouses/{runtime.environment}")


def _notice_new_warehouse(bound: BoundJob) -> None:
    """Statements leave no receipts, so they are all done again if the warehouse is not the one that they ran in."""
    from tidebook.engines.identity import database_id

    runtime, job = bound.runtime, bound.job
    notes = warehouse_ids(runtime)
    if (before := notes.get(job.name)) != (now := database_id(runtime.connector_context(bound.scope), job.connection)):
        if before:
            runtime.log.notice(f"{job.name}: the warehouse is a new one, so its units are done again.")
            runtime.ledger.units.forget_job(runtime.environment, job.name)
        notes.set(job.name, now)
