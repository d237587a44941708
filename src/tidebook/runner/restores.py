"""Noticing that a destination or the warehouse was restored from a backup, which undoes work that the ledger has."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from tidebook.context import ConnectorContext
from tidebook.ledger.notes import Notes
from tidebook.ledger.units import UnitRow
from tidebook.planning.marks import Kind, Mark
from tidebook.planning.units import Unit
from tidebook.receipts import Receipt
from tidebook.runner.bound_job import BoundJob
from tidebook.times import Instant

TargetState: TypeAlias = Literal["current", "left", "rebuilding"]


class TargetStates:
    """Which of a load's destinations the ledger's successes went to.

    The receipts of one that the job has left, or whose rebuild is not swapped in, are older than the ledger without
    any restore. An unknown destination counts as current, since a backup is often restored under another address.
    """

    def __init__(self, bound: BoundJob) -> None:
        self._notes, self._job = bound.runtime.ledger.notes(f"targets/{bound.runtime.environment}"), bound.job.name
        self._states: dict[str, TargetState] = json.loads(self._notes.get(self._job) or "{}")

    def __getitem__(self, target: str) -> TargetState:
        return self._states.get(_name(target), "current")

    def set(self, targets: Iterable[str], state: TargetState) -> None:
        """Give this state to the job's destinations. It has left all others."""
        left: dict[str, TargetState] = dict.fromkeys(self._states, "left")
        if (states := left | dict.fromkeys(map(_name, targets), state)) != self._states:
            self._notes.set(self._job, json.dumps(states))
            self._states = states


def _name(target: str) -> str:
    """A hash, since part of an address may be a secret."""
    return hashlib.sha256(target.encode(errors="replace")).hexdigest()[:12]


def find_undone(bound: BoundJob, states: TargetStates, unrecorded: Mapping[Receipt, str]) -> dict[Unit, UnitRow]:
    """The successes that a restore has undone, given the receipts that the ledger lacks, each with its target."""
    began = {receipt.unit: receipt.began_at for receipt, target in unrecorded.items() if states[target] == "current"}
    return bound.runtime.ledger.units.find_later_successes(bound.runtime.environment, began) if began else {}


def undone_mark(unit: Unit, began_at: Instant | None) -> Mark:
    """The mark for a unit whose success, which began at this time, was undone."""
    return Mark(unit.key, unit.window, (began_at or 0) + 1, Kind.SOURCE, "a restore from a backup undid its last run")


# `sql` jobs and components leave no receipts. A run writes the time into the warehouse and the ledger before and after
# it runs their units, so a warehouse that shows an earlier time than the ledger has been restored.


def save_checkpoint(bound: BoundJob) -> None:
    """Write the ledger's time into the warehouse, and then into the ledger."""
    from tidebook.engines.identity import write_checkpoint

    runtime, job, notes = bound.runtime, bound.job, _checkpoints(bound)
    now = runtime.ledger.now()
    write_checkpoint(runtime.connector_context(bound.scope), job.connection, f"{runtime.environment}/{job.name}", now)
    first, _ = json.loads(notes.get(job.name) or "null") or (now, now)
    notes.set(job.name, json.dumps([first, now]))


def find_undone_without_receipts(bound: BoundJob, context: ConnectorContext) -> tuple[set[Unit], list[Mark]]:
    """The units that ran after the warehouse's last checkpoint, if it lacks a later one.

    Those of which the warehouse certainly has nothing are lost. The others get a mark.
    """
    from tidebook.engines.identity import read_checkpoint

    runtime, job = bound.runtime, bound.job
    if not (note := _checkpoints(bound).get(job.name)):
        return set(), []
    first, last = json.loads(note)
    found = read_checkpoint(context, job.connection, f"{runtime.environment}/{job.name}")
    if found and found >= last:
        return set(), []
    starts = runtime.ledger.units.list_starts(runtime.environment, job.name, since=found or first)
    lost = starts.keys() & runtime.ledger.units.list_first_done(runtime.environment, job.name, since=found or 0)
    return lost, [undone_mark(unit, began_at) for unit, began_at in starts.items() if unit not in lost]


def _checkpoints(bound: BoundJob) -> Notes:
    """For each job, the times of its first and its last checkpoint."""
    return bound.runtime.ledger.notes(f"checkpoints/{bound.runtime.environment}")
