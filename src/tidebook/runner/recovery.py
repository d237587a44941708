"""`on_failure`: a recovery job for just the units that failed. It runs once, so it cannot loop."""

from collections.abc import Collection
from dataclasses import replace

from tidebook.config.flows import Entry
from tidebook.ledger.runs import Status
from tidebook.planning.parameters import CONTROLS, SYSTEM
from tidebook.planning.units import Unit
from tidebook.runner.binding import BoundJob
from tidebook.runner.job import run_job
from tidebook.runner.results import Result
from tidebook.runner.run import Run


def after_failure(run: Run, binding: BoundJob, entry: Entry, first: Result, parent_id: int | None) -> Result:
    failed = [result.unit for result in first.units if result.status == Status.FAILED]
    if not failed or run.stopping:
        return first
    recovery = replace(run_job(run, recovery_binding(binding, entry, failed), parent_id), recovers=True)
    mended = {result.unit._replace(job=first.name) for result in recovery.units if result.status.ok}
    parts, status, message = [first, recovery], Status.FAILED, first.message
    if entry.then == "retry" and mended and not binding.full:
        call = replace(binding.call, only=tuple(unit for unit in failed if unit in mended))
        parts.append(again := run_job(run, BoundJob(binding.runtime, binding.job, call), parent_id))
        if len(mended) == len(failed):
            status, message = again.status, again.message
    elif entry.then == "retry" and recovery.status.ok:
        parts.append(again := run_job(run, binding, parent_id))  # a rebuild is all or nothing
        status, message = again.status, again.message
    elif entry.then == "continue" and recovery.status.ok:
        status = Status.WARNING
    status = Status.ABORTED if run.stopping and not status.ok else status
    return Result("entry", first.name, status, message, parts=parts, waiting=first.waiting, stops=entry.then == "stop")


def recovery_binding(failed: BoundJob, entry: Entry, units: Collection[Unit]) -> BoundJob:
    """The recovery job gets the failed job's windows, keys, parameters and zone, and so need not declare them."""
    job = failed.runtime.project.job(entry.on_failure or "")
    inherited = {
        name: offers[0].value
        for name, offers in failed.offers.items()
        if offers[0].layer != SYSTEM and name not in CONTROLS
    }
    call = replace(
        failed.call,
        invocation={name: value for name, value in failed.call.invocation.items() if name not in CONTROLS},
        entry=inherited,
        only=tuple(unit._replace(job=job.name) for unit in units),
        recovering=failed,
        zone=failed.zone,
        full=False,
    )
    return BoundJob(failed.runtime, job, call)
