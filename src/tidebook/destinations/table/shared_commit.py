"""Small new units share a transaction, since DuckDB takes longer to commit a few thousand rows than to read them.

Those that share one are a party. If anything about it is out of the ordinary, or fails, each unit is written alone,
and so gets the result that it would have had anyway.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import groupby
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tidebook.config.tables import TableDestination
from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import DestinationState
from tidebook.destinations.table.commit import are_all_new
from tidebook.destinations.table.drift import drift
from tidebook.destinations.table.incoming import labelled
from tidebook.destinations.table.rejects import clear_rejects
from tidebook.destinations.table.table import Table
from tidebook.destinations.table.write import is_verbatim
from tidebook.engines.columns import UNIT_COLUMN
from tidebook.engines.duckdb.row_groups import ROW_GROUP
from tidebook.planning.units import Unit
from tidebook.rows.staging import StagedRows
from tidebook.task import Deferred, Outcome
from tidebook.times import Instant

_MOST_UNITS = 50
_MOST_BYTES = 32 * 2**20
_MOST_ROWS = 2 * ROW_GROUP
"""A few more would make a small third row group, and DuckDB would later rewrite its neighbours to be rid of it."""


class Member(NamedTuple):
    context: UnitContext
    seen: DestinationState
    rows: StagedRows
    watermark: str | None

    def can_share(self, config: TableDestination) -> bool:
        is_new = self.seen.schema and not (self.seen.receipts or self.context.repair)
        only_adds = config.write_mode in ("replace", "append") and not self.rows.rejected
        return bool(is_new and only_adds and self.rows.bytes_in_memory)

    def outcome(self) -> Outcome:
        return Outcome(self.rows.count, 0, self.rows.tally.checksum, self.watermark)


class Frontier(NamedTuple):
    """A table as a shared commit left it."""

    end: Instant
    """None of the job's receipts reaches further."""
    schema: pa.Schema


_Party: TypeAlias = list[tuple[Member, Future[Outcome]]]


class SharedCommit:
    """Of one job's units into one table. Two parties are in memory at most: one is written while the next gathers."""

    def __init__(
        self, together: Callable[[Sequence[Member]], Frontier | None], alone: Callable[[Member], Outcome]
    ) -> None:
        self._together, self._alone = together, alone
        self._gathering: _Party = []
        self._room, self._writing = threading.Condition(), threading.Lock()
        self._frontier: Frontier | None = None

    def foresee(self, unit: Unit) -> DestinationState | None:
        """What a look at the table would find, if that is known. Where it is out of date, the fence finds out."""
        frontier = self._frontier
        return DestinationState((), frontier.schema) if frontier and unit.window.start >= frontier.end else None

    def write_alone(self, member: Member) -> Outcome:
        try:
            return self._alone(member)
        finally:
            self._frontier = None

    def join(self, member: Member) -> Deferred:
        """The unit that fills a party writes it."""
        outcome: Future[Outcome] = Future()
        with self._room:
            self._room.wait_for(self._has_room)
            (party := self._gathering).append((member, outcome))
            is_full = not self._has_room()
        if is_full:
            self._write_unless_written(party)

        def result() -> Outcome:
            if not outcome.done():
                self._write_unless_written(party)
            return outcome.result()

        return Deferred(outcome, result)

    def _has_room(self) -> bool:
        """For one more of the same size."""
        units = [member.rows for member, _ in (*self._gathering, *self._gathering[-1:])]
        rows, size = sum(unit.count for unit in units), sum(unit.bytes_in_memory for unit in units)
        return len(units) <= _MOST_UNITS and rows <= _MOST_ROWS and size <= _MOST_BYTES

    def _write_unless_written(self, party: _Party) -> None:
        with self._writing:
            with self._room:
                if party is not self._gathering:
                    return
                self._gathering = []
                self._room.notify_all()
            self._write(sorted(party, key=lambda pair: (pair[0].context.unit.window, pair[0].context.unit.key)))
            party.clear()  # The units may be slow to end, and their rows should not stay in memory meanwhile.

    def _write(self, party: _Party) -> None:
        members, frontier = [member for member, _ in party], None
        try:
            frontier = self._frontier = self._together(members) if len(members) > 1 else None
        except Exception as error:
            members[0].context.log.info(f"A shared commit failed, so its units are written one by one: {error}")
        for member, result in party:
            try:
                result.set_result(member.outcome() if frontier else self.write_alone(member))
            except Exception as error:
                result.set_exception(error)


def write_together(table: Table, party: Sequence[Member]) -> bool:
    """Call this in a transaction that locks the table. False, with nothing written, if they must go one by one."""
    if not are_all_new(table, [one.context for one in party]):
        return False
    for schema in {one.rows.schema for one in party}:
        if any(drift(table, schema)) or not is_verbatim(table, schema):
            return False
    for one in party:
        one.context.stop.check()
        one.seen.fence(one.context, ())
    clear_rejects(table.rejects(), (one.context.unit.id for one in party))
    for names, alike in groupby(party, key=lambda one: one.rows.schema.names):
        columns = pa.schema(table.fields(names))
        readers = (labelled(table.database, one.rows.stream(), columns, one.context.unit.id) for one in alike)
        batches = (batch for reader in readers for batch in reader)
        table.database.load(table.name, pa.RecordBatchReader.from_batches(columns.append(UNIT_COLUMN), batches))
    table.receipts.write(
        *(one.seen.next_receipt(one.context, one.rows.tally, one.rows.tally, one.watermark) for one in party)
    )
    return True
