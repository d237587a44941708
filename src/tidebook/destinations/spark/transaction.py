"""The steps of a commit in Spark.

Parquet and ORC files cannot be changed. So the modes change only a view of the table, and at the end the partitions
of the changed units are written again from that view.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.destinations.spark.drafts import Draft, check_values, draft_rows, retyped_columns, rewrite_partitions
from tidebook.destinations.spark.table_view import TableView
from tidebook.engines.columns import UNIT, UNIT_COLUMN
from tidebook.engines.spark.table import SparkTable, check_unit_ids, of_units, with_unit
from tidebook.engines.spark.types import literal, quote_all
from tidebook.load.destination import Change, ChangeSet, RejectsUpdate, Rows
from tidebook.load.schema import SchemaChange
from tidebook.load.sql_table import SqlTransaction
from tidebook.planning.units import Unit
from tidebook.receipts import NO_ROWS, Receipt, Tally, overlaps, parse_unit_id
from tidebook.rows.tallies import adjusted


class SparkTransaction(SqlTransaction):
    """A commit to a locked table, whose rows are already in drafts. Nothing is visible before `write_receipts`."""

    table: TableView
    can_pair_rows = False
    own_columns = (UNIT_COLUMN,)

    def __init__(self, stored: SparkTable, drafts: Mapping[Change, Draft]) -> None:
        super().__init__(TableView(stored))
        self._stored, self._drafts = stored, drafts
        self._receipts = {receipt.unit.id: receipt for receipt in stored.manifest.receipts}
        self._draft: str | None = None
        """The new content of the changed partitions, once `flush` has written it."""
        self._filled: Collection[str | None] = ()
        """The units that have rows in that draft."""

    def receipts(self) -> list[Receipt]:
        return list(self._receipts.values())

    def overlapping(self, units: Sequence[Unit]) -> tuple[list[Receipt], list[str]]:
        unlisted = filter(None, self.table.partitions - self._receipts.keys())
        orphans = [one for one in unlisted if any(overlaps(parse_unit_id(one), unit) for unit in units)]
        return super().overlapping(units)[0], orphans

    # Columns

    def schema_of(self, change: Change) -> pa.Schema:
        return self._drafts[change].schema

    def evolve(self, change: SchemaChange) -> None:
        self.table.columns = change.apply(self.table.columns)

    def prepare(self, changes: ChangeSet) -> None:
        """Rewrite all partitions if a type or the format changes, so that other programs can read them together."""
        stored, client, table = self._stored, self._stored.client, self.table
        table.columns = with_unit(table.columns)
        for draft in (self._drafts[change] for change in changes):
            check_values(client, f"select * from {draft.view}", draft.schema, self.columns)
        retyped = retyped_columns(stored.columns, self.columns)
        if retyped or stored.format != stored.manifest.format:
            table.changed |= table.partitions
        if table.partitions and not all(pa.types.is_null(column.type) for column, _ in retyped):
            check_values(client, query := stored.query(), stored.columns, self.columns)
            before, after = client.tallies(query, stored.columns), table.tallies()
            # Checksums depend on types. Only the difference is applied, so that earlier damage still shows.
            for unit, receipt in self._receipts.items():
                held = adjusted(receipt.held, before.get(unit, NO_ROWS), after.get(unit, NO_ROWS))
                self._receipts[unit] = replace(receipt, held=held)

    # Rows

    def tally_of(self, change: Change) -> Tally:
        return self._drafts[change].tally

    def keeps_tally(self, change: Change) -> bool:
        return self._drafts[change].fits(self.columns)

    def has_unique_keys(self, change: Change) -> bool | None:
        return self._drafts[change].has_unique_keys

    def clear(self) -> None:
        self.table.clear()

    def delete(self, units: Collection[str]) -> None:
        self.table.drop_partitions(units)

    def insert(self, change: Change) -> Tally | None:
        self.table.insert(draft := self._drafts[change])
        return draft.tally if self.keeps_tally(change) else None

    def stage(self, change: Change, rows: Rows, names: Sequence[str]) -> TableName:
        if rows is change.rows:
            return self.table.stage(self._drafts[change])
        # Keys to delete are converted here, since a cast in Spark could round one to another row's key.
        keys = replace(change, rows=rows).reader(pa.schema(self.table.fields(names)))
        return self.table.stage(draft_rows(change.context, self._stored, keys))

    def flush(self, units: Collection[str]) -> None:
        self.table.changed.update(units)
        if draft := self.table.only_draft():  # It need not be written a second time.
            self._draft, self._filled = draft.path, [draft.unit]
        elif query := self.table.changed_rows():
            check_unit_ids(draft.unit for draft in self._drafts.values() if draft.count)
            # Its folders then tell which units have rows, with no query.
            self._stored.client.write_partitions(query, path := self._stored.new_draft_path())
            self._draft, self._filled = path, self._stored.partitions(path)

    def count(self, unit: str) -> Tally:
        return self._draft_tallies.get(unit, NO_ROWS)

    @cached_property
    def _draft_tallies(self) -> dict[str | None, Tally]:
        if not (self._draft and self._filled):
            return {}
        client = self._stored.client
        return client.tallies(f"select * from {client.view_of_files(self._draft, self.columns)}", self.columns)

    # Rejects and receipts

    def write_rejects(self, updates: Sequence[RejectsUpdate]) -> None:
        write_rejects(self._stored.rejects(), updates)

    def write_receipts(self, new: Sequence[Receipt], replaced: Collection[str]) -> None:
        kept = {unit: receipt for unit, receipt in self._receipts.items() if unit not in replaced}
        receipts = (kept | {receipt.unit.id: receipt for receipt in new}).values()
        self._stored.publish(self.columns, self._draft, self._filled, self.table.changed, receipts=tuple(receipts))
        if self._stored.manifest.pending:
            self.warning = f"The files of {self.name} are not in place yet."


def write_rejects(rejects: SparkTable, updates: Iterable[RejectsUpdate]) -> None:
    """Commit the rejects on their own, before the rows. If those then fail, the next attempt replaces the rejects."""
    rejects.remove_stale_drafts()
    present = rejects.partitions().keys()

    def changes_anything(update: RejectsUpdate) -> bool:
        unchanged = {update.change.unit.id} if update.keeps_earlier else set()
        return bool(update.change.rejected or present & {*update.superseded} - unchanged)

    if not (updates := list(filter(changes_anything, updates))):
        return
    rejecting = (update.change for update in updates if update.change.rejected)
    drafts = {change: draft_rows(change.context, rejects, change.staged.rejects()) for change in rejecting}
    with rejects.locked():
        columns = next((with_unit(draft.schema) for draft in drafts.values()), rejects.columns)
        parts = [f"select * from {draft.view}" for draft in drafts.values()]
        for change, superseded, keeps_earlier in updates:
            if keeps_earlier and present & {*superseded}:
                listed = f"{quote_all(columns.names[:-1])}, {literal(change.unit.id)} as {UNIT}"
                earlier = f"select {listed} from ({rejects.query()}) where {of_units(superseded)}"
                if draft := drafts.get(change):
                    earlier = f"select * from ({earlier}) left anti join {draft.view} using (raw)"
                parts.append(earlier)
        rewrite_partitions(rejects, columns, parts, {unit for update in updates for unit in update.superseded})
