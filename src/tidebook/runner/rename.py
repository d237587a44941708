"""Handing a job's history and rows to a new name."""

from tidebook.errors import UsageError, suggest
from tidebook.runner import receipts
from tidebook.runner.binding import Binding
from tidebook.runner.survey import Survey
from tidebook.runner.takeover import dead_runs


def rename(binding: Binding, old: str) -> None:
    """The destination goes first. If that is all that happens, the next run mends the ledger from it."""
    session, new, environment = binding.session, binding.job.name, binding.session.environment
    if old in session.project.jobs:
        raise UsageError(f"`{old}` is still in the project. Rename it in the config first.")
    ledger = session.ledger
    if {holder.id for holder in ledger.runs.runners()} - dead_runs(ledger).keys():
        raise UsageError("A run is under way. Rename the job when it has ended.")
    keys = {unit.key for unit in ledger.units.tokens(environment, old)[1].values()}
    targets = receipts.targets(binding, keys or Survey(binding).items)
    in_ledger = ledger.units.jobs(environment)
    found = (receipt for target in targets for receipt in target.destination.receipts())
    in_destination = {receipt.unit.job for receipt in found if receipt.environment == environment}
    if old not in (known := in_ledger | in_destination):
        raise UsageError(f"No unit was done under the name `{old}`.{suggest(old, known - {new})}")
    if new in in_ledger or {old, new} <= in_destination:
        raise UsageError(f"`{new}` has finished units of its own, so it cannot take over those of `{old}`.")
    for target in targets:
        target.destination.rename(environment, old, new)
    session.writable_ledger().units.rename(environment, old, new)
