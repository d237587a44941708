"""`on_failure`: running a recovery job for the units that failed. It runs once, so it cannot loop."""

from collections.abc import Collection
from dataclasses import replace

from tidebook.config.flows import Entry
from tidebook.ledger.runs import Status
from tidebook.planning.parameters import CONTROLS, SYSTEM
from tidebook.planning.units import Unit
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.job import run_job
from tidebook.runner.results import Result
from tidebook.runner.run import Run


def recover_failed_units(run: Run, bound: BoundJob, entry: Entry, first: Result, parent_id: int | None) -> Result:
    """Run the recovery job for the failed units of `first`, and then do what the entry's `then` says."""
    failed = [result.unit for result in first.units if result.status == Status.FAILED]
    if not failed or run.stopping:
        return first
    recovery = replace(run_job(run, bind_recovery_job(bound, entry, failed), parent_id), recovers=True)
    recovered = {result.unit._replace(job=first.name) for result in recovery.units if result.status.ok}
    parts, status, message = [first, recovery], Status.FAILED, first.message
    if entry.then == "retry" and recovered and not bound.full:
        retried = bound.with_options(only=tuple(unit for unit in failed if unit in recovered))
        parts.append(again := run_job(run, retried, parent_id))
        if len(recovered) == len(failed):
            status, message = again.status, again.message
    elif entry.then == "retry" and recovery.status.ok:
        parts.append(again := run_job(run, bound, parent_id))  # a rebuild is all or nothing
        status, message = again.status, again.message
    elif entry.then == "continue" and recovery.status.ok:
        status = Status.WARNING
    status = Status.ABORTED if run.stopping and not status.ok else status
    return Result("entry", first.name, status, message, parts=parts, waiting=first.waiting, stops=entry.then == "stop")


def bind_recovery_job(failed: BoundJob, entry: Entry, units: Collection[Unit]) -> BoundJob:
    """Bind the recovery job with the failed job's windows, keys, parameters and zone, which it need not declare."""
    job = failed.runtime.project.job(entry.on_failure or "")
    inherited = {
        name: candidates[0].value
        for name, candidates in failed.candidates.items()
        if candidates[0].layer != SYSTEM and name not in CONTROLS
    }
    options = replace(
        failed.options,
        invocation={name: value for name, value in failed.options.invocation.items() if name not in CONTROLS},
        entry=inherited,
        only=tuple(unit._replace(job=job.name) for unit in units),
        recovering=failed,
        zone=failed.zone,
        full=False,
    )
    return BoundJob(failed.runtime, job, options)
