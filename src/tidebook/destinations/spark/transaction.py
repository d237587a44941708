"""The steps of a commit in Spark.

Files of Parquet or ORC cannot be changed. So each step only gives the table a new view over the one before, and at the
end the partitions of the units that have changed are written again from the last view.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.destinations.spark.drafts import Draft, check_values, from_runner, retyped, rewrite_partitions
from tidebook.engines.columns import UNIT, UNIT_COLUMN
from tidebook.engines.spark.database import SparkDatabase
from tidebook.engines.spark.table import SparkTable, of_units, with_unit
from tidebook.engines.spark.tallies import tallies
from tidebook.engines.spark.types import literal, quote, quote_all, select_as
from tidebook.load.destination import Change, ChangeSet, RejectsUpdate, Rows
from tidebook.load.schema import SchemaChange
from tidebook.load.sql_table import ROW, SqlTransaction, Table
from tidebook.planning.units import Unit
from tidebook.receipts import NO_ROWS, Receipt, Tally, overlaps, parse_unit_id
from tidebook.rows.staging import StagedRows
from tidebook.rows.tallies import adjusted


class _Views(SparkDatabase):
    """Runs the modes' SQL on one table and some temporary ones, all of them views. None is made until it is read."""

    def __init__(self, table: SparkTable) -> None:
        super().__init__(table.work)
        self.dialect, self.table_columns = "spark", table.columns
        self._table, self._work = table, table.work
        self._views: dict[TableName, str] = {}
        self._steps: list[Callable[[str], str]] = []
        """Changes to the table that are not in its view yet. Each makes a query from the view before it."""

    def change(self, name: TableName, step: Callable[[str], str]) -> None:
        if name == self._table.name:
            self._steps.append(step)
        else:
            self.define(name, step(self._views[name]))

    def define(self, name: TableName, query: str) -> TableName:
        self._views[name] = self._work.view(self._work.sql(query))
        return name

    def table_sql(self, table: TableName | str) -> str:
        assert isinstance(table, TableName)
        if table == self._table.name:
            if table not in self._views:
                stored = self._table
                listed = select_as(stored.columns, with_unit(self.table_columns))
                self.define(table, f"select {listed} {f'from ({stored.rows()})' if stored.exists else 'where false'}")
            while self._steps:
                self.define(table, self._steps.pop(0)(self._views[table]))
        return self._views[table]

    def columns(self, table: TableName) -> pa.Schema | None:
        return self.table_columns or None

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        return self._work.rows(sql)

    def temporary(self, name: str, query: str) -> TableName:
        """It is worked out once. Or its plan, which holds the table's, would double with each unit."""
        with self._work.calling() as spark:
            self._views[table := TableName("temp", name)] = self._work.view(spark.sql(query).localCheckpoint(False))
        return table

    def insert_select(self, table: TableName, names: Iterable[str], query: str) -> None:
        columns, given = with_unit(self.table_columns), {name.lower() for name in names}
        listed = select_as(pa.schema(column for column in columns if column.name.lower() in given), columns)
        self.change(table, lambda view: f"select * from {view} union all select {listed} from ({query})")

    def delete_matching(self, table: TableName, other: TableName, key: Sequence[str]) -> None:
        matching = f"{self.table_sql(other)} n on {self.same_key('t', 'n', key)}"
        self.change(table, lambda view: f"select t.* from {view} t left anti join {matching}")

    def tallies(self, query: str, columns: pa.Schema) -> dict[str, Tally]:
        return {unit: tally for unit, tally in tallies(self._work, query, columns).items() if unit}


class _ViewTable(Table):
    database: _Views

    def delete(self, condition: str) -> None:
        self.database.change(self.name, lambda view: f"select * from {view} where ({condition}) is not true")

    def relabel(self, units: Iterable[str], unit: str) -> None:
        label = f"if({self.of_units(units)}, {literal(unit)}, {UNIT}) as {UNIT}"
        listed = ", ".join([*map(quote, with_unit(self.columns).names[:-1]), label])
        self.database.change(self.name, lambda view: f"select {listed} from {view}")


class SparkTransaction(SqlTransaction):
    """Made under the table's lock. Nothing is visible until `write_receipts` publishes it."""

    can_pair_rows = False
    own_columns = (UNIT_COLUMN,)

    def __init__(self, stored: SparkTable, drafts: Mapping[Change, Draft], live: TableName) -> None:
        """`live` is the table beside which rejects are kept, also during a rebuild."""
        self._views = _Views(stored)
        super().__init__(_ViewTable(self._views, stored.name))
        self._stored, self._drafts, self._live = stored, drafts, live
        self._receipts = {receipt.unit.id: receipt for receipt in stored.manifest.receipts}
        self._present = set(stored.partitions())
        self._replaced: set[str | None] = set()
        """The partitions that are to be written again, or removed."""
        self._deleted: set[str | None] = set()
        self._inserted: list[Draft] = []
        self._draft: str | None = None
        self._tallies: dict[str | None, Tally] = {}

    def receipts(self) -> list[Receipt]:
        return list(self._receipts.values())

    def overlapping(self, units: Sequence[Unit]) -> tuple[list[Receipt], list[str]]:
        unlisted = (unit for unit in self._present - self._receipts.keys() if unit)
        orphans = [one for one in unlisted if any(overlaps(parse_unit_id(one), unit) for unit in units)]
        return super().overlapping(units)[0], orphans

    # Columns

    def schema_of(self, change: Change) -> pa.Schema:
        return self._drafts[change].schema

    def evolve(self, change: SchemaChange) -> None:
        self._views.table_columns = with_unit(change.apply(self.table.columns))
        self.table.refresh()

    def prepare(self, changes: ChangeSet) -> None:
        """All partitions keep one type for each column, and one format, so that any program can read them."""
        stored, work = self._stored, self._stored.work
        for draft in (self._drafts[change] for change in changes):
            check_values(work, f"select * from {draft.view}", draft.schema, self.columns)
        is_retyped = bool(retyped(stored.columns, self.columns))
        if self._present and (is_retyped or stored.format != stored.manifest.format):
            self._replaced |= self._present
        if self._present and is_retyped:
            check_values(work, stored.rows(), stored.columns, self.columns)
            before, after = tallies(work, stored.rows(), stored.columns), self.table.tallies()
            for unit, receipt in self._receipts.items():  # By the difference, so that damage still shows afterwards.
                held = adjusted(receipt.held, before.get(unit, NO_ROWS), after.get(unit, NO_ROWS))
                self._receipts[unit] = replace(receipt, held=held)

    # Rows

    def tally_of(self, change: Change) -> Tally:
        return self._drafts[change].tally

    def keeps_tally(self, change: Change) -> bool:
        return not retyped(self._drafts[change].schema, self.columns)

    def delete(self, units: Collection[str]) -> None:
        super().delete(units)
        self._deleted.update(units)

    def clear(self) -> None:
        super().clear()
        self._deleted |= self._present
        self._replaced |= self._present

    def insert(self, change: Change) -> Tally | None:
        draft = self._drafts[change]
        names = with_unit(pa.schema(one for one in draft.schema if not pa.types.is_null(one.type))).names
        self._views.insert_select(self.table.name, names, f"select * from {draft.view}")
        self._inserted.append(draft)
        return draft.tally if self.keeps_tally(change) else None

    def stage(self, change: Change, rows: Rows, names: Sequence[str]) -> TableName:
        draft = self._drafts[change]
        if rows is not change.rows:
            assert isinstance(rows, StagedRows)
            draft = from_runner(change.context, self._stored, rows.reader())
        self._replaced |= self._present & {None}  # Rows that no unit loaded may be among those that are merged.
        listed = select_as(with_unit(draft.schema), with_unit(pa.schema(self.table.fields(names))))
        return self._views.define(TableName("temp", "_tidebook_new"), f"select {listed}, {ROW} from {draft.view}")

    def flush(self, units: Collection[str]) -> None:
        self._replaced.update(units)
        stored, columns = self._stored, with_unit(self.columns)
        if len(self._drafts) == len(self._inserted) == 1 and self._replaced & self._present <= self._deleted:
            ((change, draft),) = self._drafts.items()
            if self.keeps_tally(change):  # Its draft is all the new content, and need not be written twice.
                self._draft, self._tallies = draft.path, {change.unit.id: draft.tally} if draft.count else {}
                return
        if self._replaced:
            self._draft = stored.draft(f"select * from {self.table.sql} where {of_units(self._replaced)}")
            self._tallies = tallies(stored.work, f"select * from {stored.work.read(self._draft, columns)}", columns)

    def count(self, unit: str) -> Tally:
        return self._tallies.get(unit, NO_ROWS)

    # Rejects and receipts

    def write_rejects(self, updates: Sequence[RejectsUpdate]) -> None:
        write_rejects(self._stored.beside(f"{self._live.name}_rejects"), updates)

    def write_receipts(self, new: Sequence[Receipt], replaced: Collection[str]) -> None:
        kept = {unit: receipt for unit, receipt in self._receipts.items() if unit not in replaced}
        receipts = kept | {receipt.unit.id: receipt for receipt in new}
        stored = self._stored
        stored.publish(
            with_unit(self.columns), self._draft, self._tallies, self._replaced, receipts=(*receipts.values(),)
        )
        if stored.manifest.pending:
            self.warning = f"The files of {stored.name} are not in place yet."


def write_rejects(rejects: SparkTable, updates: Sequence[RejectsUpdate]) -> None:
    """A commit of their own, before that of the rows. If that one fails, the unit's next attempt replaces them."""
    rejects.sweep()
    present = rejects.partitions().keys()
    updates = [one for one in updates if one.change.rejected or (not one.keeps_earlier and present & {*one.superseded})]
    if not updates:
        return
    drafts = {
        one.change: from_runner(one.change.context, rejects, one.change.staged.rejects())
        for one in updates
        if one.change.rejected
    }
    with rejects.locked():
        columns, parts = rejects.columns, []
        for change, _, keeps_earlier in (one for one in updates if one.change in drafts):
            columns = with_unit((draft := drafts[change]).schema)
            parts.append(f"select {quote_all(columns.names)} from {draft.view}")
            if keeps_earlier and rejects.exists:
                earlier = f"select * from ({rejects.rows()}) where {of_units([change.unit.id])}"
                parts.append(f"select * from ({earlier}) left anti join {draft.view} using (raw)")
        rewrite_partitions(rejects, columns, parts, {unit for one in updates for unit in one.superseded})
