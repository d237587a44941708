"""Small new units share a transaction, since DuckDB takes longer to commit a few thousand rows than to read them.

If anything about a group is out of the ordinary, or fails, each unit is written alone. So it gets the result that it
would have had anyway.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tidebook.config.tables import TableDestination
from tidebook.connectors.databases.columns import UNIT_COLUMN
from tidebook.connectors.databases.duckdb.row_groups import ROW_GROUP
from tidebook.connectors.databases.writing.commit import are_all_new
from tidebook.connectors.databases.writing.drift import drift
from tidebook.connectors.databases.writing.incoming import labelled
from tidebook.connectors.databases.writing.table import Table
from tidebook.connectors.databases.writing.write import is_verbatim
from tidebook.connectors.protocol import Seen
from tidebook.connectors.rows import Staged
from tidebook.planning.units import Unit
from tidebook.task import Outcome, Pending, Task
from tidebook.times import Instant

_MOST_UNITS = 50
_MOST_BYTES = 32 * 2**20
_MOST_ROWS = 2 * ROW_GROUP
"""A few more would make a small third row group, and DuckDB would later rewrite its neighbours to be rid of it."""


class Arrival(NamedTuple):
    task: Task
    seen: Seen
    rows: Staged
    watermark: str | None

    def can_share(self, config: TableDestination) -> bool:
        is_new = self.seen.schema and not (self.seen.receipts or self.task.repair)
        only_adds = config.write_mode in ("replace", "append") and not (config.key or self.rows.rejected)
        return bool(is_new and only_adds and self.rows.bytes_in_memory)

    def outcome(self) -> Outcome:
        return Outcome(self.rows.count, 0, self.rows.tally.checksum, self.watermark)


class Frontier(NamedTuple):
    """A table as a shared commit left it."""

    end: Instant
    """None of the job's receipts reaches further."""
    schema: pa.Schema


_Group: TypeAlias = list[tuple[Arrival, Future[Outcome]]]


class SharedCommit:
    """Of one job's units into one table. Two groups are in memory at most: one is written while the next gathers."""

    def __init__(
        self, together: Callable[[Sequence[Arrival]], Frontier | None], alone: Callable[[Arrival], Outcome]
    ) -> None:
        self._together, self._alone = together, alone
        self._gathering: _Group = []
        self._room, self._writing = threading.Condition(), threading.Lock()
        self._frontier: Frontier | None = None

    def foresee(self, unit: Unit) -> Seen | None:
        """What a look at the table would find, if that is known. Where it is out of date, the fence finds out."""
        frontier = self._frontier
        return Seen((), frontier.schema) if frontier and unit.window.start >= frontier.end else None

    def write_alone(self, arrival: Arrival) -> Outcome:
        try:
            return self._alone(arrival)
        finally:
            self._frontier = None

    def join(self, arrival: Arrival) -> Pending:
        """The unit that fills a group writes it."""
        outcome: Future[Outcome] = Future()
        with self._room:
            self._room.wait_for(self._has_room)
            (group := self._gathering).append((arrival, outcome))
            is_full = not self._has_room()
        if is_full:
            self._write_unless_written(group)

        def result() -> Outcome:
            if not outcome.done():
                self._write_unless_written(group)
            return outcome.result()

        return Pending(outcome, result)

    def _has_room(self) -> bool:
        """For one more of the same size."""
        units = [arrival.rows for arrival, _ in (*self._gathering, *self._gathering[-1:])]
        rows, size = sum(unit.count for unit in units), sum(unit.bytes_in_memory for unit in units)
        return len(units) <= _MOST_UNITS and rows <= _MOST_ROWS and size <= _MOST_BYTES

    def _write_unless_written(self, group: _Group) -> None:
        with self._writing:
            with self._room:
                if group is not self._gathering:
                    return
                self._gathering = []
                self._room.notify_all()
            self._write(sorted(group, key=lambda member: (member[0].task.unit.window, member[0].task.unit.key)))
            group.clear()

    def _write(self, group: _Group) -> None:
        frontier = None
        if len(group) > 1:
            with suppress(Exception):
                frontier = self._frontier = self._together([arrival for arrival, _ in group])
        for arrival, result in group:
            try:
                result.set_result(arrival.outcome() if frontier else self.write_alone(arrival))
            except Exception as error:
                result.set_exception(error)


def write_together(table: Table, group: Sequence[Arrival]) -> bool:
    """Call this in a transaction that locks the table. False, with nothing written, if they must go one by one."""
    if not are_all_new(table, [one.task for one in group]):
        return False
    for schema in {one.rows.schema for one in group}:
        if any(drift(table, schema)) or not is_verbatim(table, schema):
            return False
    for one in group:
        one.task.stop.check()
        one.seen.fence(one.task, ())
    if (rejects := table.rejects()).has_units:
        rejects.delete(rejects.of_units(one.task.unit.id for one in group))
    for names, alike in groupby(group, key=lambda one: one.rows.schema.names):
        columns = pa.schema(table.fields(names))
        readers = (labelled(table.database, one.rows.stream(), columns, one.task.unit.id) for one in alike)
        batches = (batch for reader in readers for batch in reader)
        table.database.load(table.name, pa.RecordBatchReader.from_batches(columns.append(UNIT_COLUMN), batches))
    table.receipts.write(
        *(one.seen.next_receipt(one.task, one.rows.tally, one.rows.tally, one.watermark) for one in group)
    )
    return True
