"""Noticing that the ledger, which `status` goes by, no longer agrees with a destination."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from tidebook.api.commands.status.jobs import JobStatus, job_status
from tidebook.api.lookup import seen_runs
from tidebook.errors import Failure, UsageError
from tidebook.ledger.browse import NEWEST
from tidebook.ledger.runs import Status
from tidebook.planning.units import Key
from tidebook.runner.advice import run_command
from tidebook.runner.binding import Binding
from tidebook.runner.receipts import is_own, targets
from tidebook.runner.session import Session
from tidebook.wording import counted


def compared_status(binding: Binding) -> JobStatus:
    status = job_status(binding)
    with suppress(Failure, UsageError):  # `status` must answer without the destination, or its credentials
        if binding.job.keeps_receipts and not binding.compute and not _is_busy(binding.session):
            return replace(status, mismatch=_mismatch(binding, status.coverage))
    return status


def _is_busy(session: Session) -> bool:
    """A live run may hold the destination's lock, and commits there before it tells the ledger."""
    runs = session.ledger.reports.runs(session.environment, None, Status.RUNNING, NEWEST, NEWEST)
    return any(run.status == Status.RUNNING for run in seen_runs(session, runs))


def _mismatch(binding: Binding, keys: Iterable[Key]) -> str | None:
    session = binding.session
    _, recorded = session.ledger.units.tokens(session.environment, binding.job.name)
    done = set(recorded.values())
    destinations = targets(binding, {*keys, *(unit.key for unit in done)})
    held = {receipt.unit for one in destinations for receipt in one.receipts() if is_own(binding, receipt)}
    if lost := done - held:
        return f"The destination has lost {counted(len(lost), 'unit')}. To reload: {run_command(binding)}"
    if unrecorded := held - done:
        return (
            f"The destination has {counted(len(unrecorded), 'unit')} that the ledger lacks. "
            f"To restore the ledger: {run_command(binding)}"
        )
    return None
