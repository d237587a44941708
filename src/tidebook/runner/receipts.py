"""Keeping the ledger true to the destinations. Where the two disagree, the receipts are right."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from tidebook.connectors.context import StopSignal
from tidebook.connectors.receipts import Destination, Receipt
from tidebook.connectors.registry import open_destination
from tidebook.errors import Failure, Refusal
from tidebook.ledger.notes import Notes
from tidebook.ledger.units import Success
from tidebook.planning.units import Key, Unit
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.run import Run
from tidebook.runner.runtime import Runtime
from tidebook.runner.suggested_commands import command, rebuild_command
from tidebook.times import Instant


def targets(bound: BoundJob, keys: Iterable[Key], stop: StopSignal | None = None) -> list[Destination]:
    """Most jobs have one. A destination's name may hold values of the key, though."""
    job = bound.job
    if not job.to or not job.keeps_receipts:
        return []
    varying = bound.used_by(job.to) - {"file", "business_date"}
    naming = (tuple(pair for pair in key if pair[0] in varying) for key in keys)
    contexts = (bound.runtime.connector_context(bound.scope.child(dict(values))) for values in dict.fromkeys(naming))
    by_name: dict[str, Destination] = {}
    for destination in (open_destination(replace(context, stop=stop or context.stop), job) for context in contexts):
        by_name.setdefault(destination.target, destination)
    return list(by_name.values())


def mend(bound: BoundJob, keys: Iterable[Key]) -> None:
    """Record what was committed but never reached the ledger, and forget what a destination no longer has."""
    runtime, job = bound.runtime, bound.job
    if not job.keeps_receipts:
        return
    # The ledger is read first. A commit comes before its entry, so a unit that is missing below is really gone.
    looked_at, recorded = runtime.ledger.units.list_tokens(runtime.environment, job.name)
    found: dict[str, Receipt] = {}
    for destination in targets(bound, {*keys, *(unit.key for unit in recorded.values())}):
        receipts = destination.receipts()
        check_neighbours(bound, destination, receipts)
        found.update((receipt.token, receipt) for receipt in receipts if is_own(bound, receipt))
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


def mend_once(run: Run, bound: BoundJob, keys: Callable[[], Iterable[Key]]) -> None:
    """A batch asks for a job date after date, and reading all its receipts each time would take quadratic time."""
    destination = [(name, bound.values.get(name)) for name in sorted(bound.used_by(bound.job.to) - {"business_date"})]
    job = bound.job
    if (which := (job.name, *destination)) in run.mended:
        return
    if job.keeps_receipts:
        mend(bound, keys())
    elif job.window or bound.identity.is_dated:
        with suppress(Failure):  # the attempts will meet the same trouble, and report it
            if runs_in_warehouse(bound):
                _notice_new_warehouse(bound)
    run.mended.add(which)


def runs_in_warehouse(bound: BoundJob) -> bool:
    """Whether the job's statements leave their results there, with no receipts."""
    job = bound.job
    return job.action in ("sql", "component") and job.connection == "warehouse" and not bound.compute


def warehouse_ids(runtime: Runtime) -> Notes:
    """By job, the id of the database that its finished units ran in."""
    return runtime.ledger.notes(f"warehouses/{runtime.environment}")


def is_own(bound: BoundJob, receipt: Receipt) -> bool:
    return receipt.environment == bound.runtime.environment and receipt.unit.job == bound.job.name


def _as_success(receipt: Receipt) -> tuple[Unit, Success, Instant]:
    done = (receipt.token, receipt.as_of, receipt.began_at, receipt.basis, receipt.version)
    return receipt.unit, Success(*done, *receipt.pulled, receipt.watermark), receipt.changed_at


def check_neighbours(bound: BoundJob, destination: Destination, receipts: list[Receipt]) -> None:
    """Refuse to load the same rows a second time under another environment's or another job's name."""
    runtime, job, where = bound.runtime, bound.job, destination.target
    if job.to and job.to.shared:
        return
    for other in {receipt.environment for receipt in receipts} - {runtime.environment}:
        raise Refusal(
            f"{where} holds the rows of environment `{other}`, and `{runtime.environment}` would double them. "
            "Give each environment its own connection or name; or, if these are different rows, set `shared: true` "
            "under `to`; or drop what is there."
        )
    jobs = {receipt.unit.job for receipt in receipts}
    if job.name in jobs or bound.full:
        return
    for other in sorted(jobs - sharers(bound, destination, receipts)):
        rename = f"If it is now called `{job.name}`: {command(runtime, 'rename', other, job.name)}. "
        raise Refusal(
            f"{where} holds the rows of job `{other}`, which no longer loads it. "
            f"{'' if other in runtime.project.jobs else rename}To replace its rows: {rebuild_command(bound)}. "
            "To add to them, set `shared: true` under `to`."
        )


def sharers(bound: BoundJob, destination: Destination, receipts: list[Receipt]) -> set[str]:
    """The other jobs that have rows in a target, and a right to: it is `shared`, or they still load it."""
    keys = {receipt.unit.job: receipt.unit.key for receipt in receipts if receipt.unit.job != bound.job.name}

    def loads_it(name: str) -> bool:
        if name not in bound.runtime.project.jobs:
            return False
        try:
            theirs = targets(BoundJob(bound.runtime, bound.runtime.project.jobs[name], bound.options), [keys[name]])
        except Failure:
            return True  # its destination takes a parameter that this call does not have
        return any(one.target == destination.target for one in theirs)

    return {name for name in keys if (bound.job.to and bound.job.to.shared) or loads_it(name)}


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
