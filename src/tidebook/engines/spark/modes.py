"""One unit's commit: which partitions it replaces under each mode, with what, and what the receipts then say."""

from collections.abc import Iterable
from typing import NamedTuple

from tidebook.config.tables import TableDestination
from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import DestinationState, Receipt, Tally
from tidebook.destinations.spark.incoming import Incoming
from tidebook.destinations.table.incoming import ROW
from tidebook.destinations.table.modes import is_outranked, refuse_empty, refuse_repair
from tidebook.destinations.table.receipts import rank, unit_of
from tidebook.destinations.table.table import NOTHING, moved
from tidebook.engines.columns import UNIT, content
from tidebook.engines.spark.drift import check_values, holding_both, retyped
from tidebook.engines.spark.manifest import with_held
from tidebook.engines.spark.table import Table, of_units, with_unit
from tidebook.engines.spark.tallies import tallies
from tidebook.engines.spark.types import literal, quote, quote_all, select_as
from tidebook.errors import Conflict, Failure
from tidebook.load.modes.merge import check_key, corrects_itself
from tidebook.planning.units import Unit


class Written(NamedTuple):
    draft: str | None
    tallies: dict[str | None, Tally]
    """Of the draft, by unit."""
    replaced: set[str | None]
    others: list[Receipt]
    """Those of the units that are not superseded, as they are afterwards."""


def overlaps(other: Unit, unit: Unit) -> bool:
    return (other.job, other.key) == (unit.job, unit.key) and other.window.overlaps(unit.window)


class Write:
    """Made and run under the table's lock."""

    def __init__(
        self, context: UnitContext, config: TableDestination, table: Table, seen: DestinationState, rows: Incoming
    ) -> None:
        self._context, self._config, self._table, self._seen, self._rows = context, config, table, seen, rows
        self._work, self._unit, self._old = table.work, context.unit.id, table.columns
        self._present = set(table.partitions())
        known = {receipt.unit.id for receipt in table.book.receipts}
        strays = {unit for unit in self._present - known if unit and overlaps(unit_of(unit), context.unit)}
        self.superseded: set[str | None] = {self._unit, *strays, *(receipt.unit.id for receipt in seen.receipts)}
        try:
            self.columns = with_unit(holding_both(self._old, rows.columns))
        except Failure:
            if seen.schema is not None and seen.schema != content(self._old):
                raise Conflict(f"The columns of {table.name} changed while the unit was read.") from None
            raise
        check_values(self._work, f"select * from {rows.view}", rows.columns, self.columns)
        self._new = f"select {select_as(with_unit(rows.columns), self.columns)}"
        self._live_query: str | None = None

    def run(self) -> Written:
        mode = self._config.write_mode
        plan = {"replace": self._replace, "append": self._append, "overwrite": self._overwrite, "merge": self._merge}
        parts, replaced = plan[mode]()
        others = [one for one in self._table.book.receipts if one.unit.id not in self.superseded]
        is_retyped = bool(retyped(self._old, self.columns))
        if self._present and (is_retyped or self._table.format != self._table.book.format):
            # All partitions keep one type for each column, and one format, so that any program can read them.
            check_values(self._work, self._table.rows(), self._old, self.columns)
            parts, replaced = [*parts, self._live(self._present - replaced)], replaced | self._present
        elif parts == [self._all_new] and self._is_verbatim:
            held: dict[str | None, Tally] = {self._unit: self._rows.tally} if self._rows.tally.rows else {}
            return Written(self._rows.draft, held, replaced, with_held(others, dict.fromkeys(replaced, NOTHING)))
        if not parts:
            return Written(None, {}, replaced, others)
        draft = self._table.draft(" union all ".join(f"({part})" for part in parts))
        after = tallies(self._work, f"select * from {self._work.read(draft, self.columns)}", self.columns)
        if not (touched := [one for one in others if one.unit.id in replaced]):
            return Written(draft, after, replaced, others)
        # By the difference, so that damage to a partition still shows after it was written again.
        rows = f"select * from ({self._table.rows()}) where {of_units(one.unit.id for one in touched)}"
        before = tallies(self._work, rows, self._old)
        held = {
            one.unit.id: moved(one.held, before.get(one.unit.id, NOTHING), after.get(one.unit.id, NOTHING))
            for one in touched
        }
        return Written(draft, after, replaced, with_held(others, held))

    @property
    def _is_verbatim(self) -> bool:
        """Whether the incoming draft can be read as the table's columns."""
        return not retyped(self._rows.columns, self.columns)

    @property
    def _all_new(self) -> str:
        return f"{self._new} from {self._rows.view}"

    def _live(self, units: Iterable[str | None]) -> str:
        """The rows of these units in the new columns. Those of superseded units become this one's."""
        self._live_query = self._live_query or self._table.rows()
        conformed = f"select {select_as(self._old, self.columns)} from ({self._live_query})"
        label = f"if({of_units(self.superseded)}, {literal(self._unit)}, {UNIT}) as {UNIT}"
        return f"select {quote_all(self.columns.names[:-1])}, {label} from ({conformed}) where {of_units(units)}"

    def _guard_empty(self, receipts: Iterable[Receipt], units: set[str | None]) -> None:
        if not self._context.allows_empty and not self._rows.tally.rows:
            DestinationState(tuple(receipts)).guard_empty(0)
            if units & self._present:
                refuse_empty()

    def _replace(self) -> tuple[list[str], set[str | None]]:
        self._guard_empty(self._seen.receipts, self.superseded)
        return [self._all_new], self.superseded

    def _append(self) -> tuple[list[str], set[str | None]]:
        if self._context.repair and any(one.held.rows != one.pulled.rows for one in self._seen.receipts):
            refuse_repair(self._table.name)
        earlier = [self._live(self.superseded)] if self.superseded & self._present and not self._context.repair else []
        return [*earlier, self._all_new], self.superseded

    def _overwrite(self) -> tuple[list[str], set[str | None]]:
        holders = [one for one in self._table.book.receipts if one.held.rows or not one.pulled.rows]
        if is_outranked(self._context, self._table.name, holders, self.superseded):
            return [], self.superseded
        self._guard_empty(holders, self._present)
        return [self._all_new], self._present | self.superseded

    def _merge(self) -> tuple[list[str], set[str | None]]:
        """Each partition that holds one of the new keys is written again, with the winner of each key."""
        config, rows, names = self._config, self._rows, quote_all(self.columns.names)
        owners = self.superseded & self._present
        if not rows.tally.rows:
            return [self._live(owners)] if owners else [], self.superseded
        check_key(self._context, config, rows.columns)
        key = quote_all(config.key)
        same_key = " and ".join(f"t.{name} = n.{name}" for name in map(quote, config.key))

        def joined(units: set[str | None], how: str) -> str:
            return f"({self._live(units)}) t left {how} join ({self._all_new}) n on {same_key}"

        if others := self._present - self.superseded:
            owners |= {unit for (unit,) in self._work.rows(f"select distinct t.{UNIT} from {joined(others, 'semi')}")}
        rivals, kept = f"{self._new}, {ROW}, 1 as _tidebook_rank from {rows.view}", []
        if owners:
            later = of_units(unit for unit in owners - self.superseded if unit and rank(unit) > rank(self._unit))
            foreign = f"where not ({UNIT} <=> {literal(self._unit)})" if corrects_itself(self._context) else ""
            rivals += f" union all select {names}, null, if({later}, 2, 0) from {joined(owners, 'semi')} {foreign}"
            kept = [f"select {names} from {joined(owners, 'anti')}"]
        newest = f"{quote(config.newest)} desc nulls last, " if config.newest else ""
        place = f"row_number() over (partition by {key} order by {newest}_tidebook_rank desc, {ROW} desc)"
        winners = (
            f"select {names} from (select *, {place} as _tidebook_place from ({rivals})) where _tidebook_place = 1"
        )
        return [*kept, winners], owners | self.superseded
