"""A stored table with the changes of one commit applied to it, as a view on which the shared modes run their SQL."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.destinations.spark.drafts import Draft
from tidebook.engines.columns import UNIT
from tidebook.engines.spark.client import SparkClient
from tidebook.engines.spark.database import SparkDatabase
from tidebook.engines.spark.table import SparkTable, of_units, with_unit
from tidebook.engines.spark.types import literal, quote_all, select_as
from tidebook.load.sql_table import ROW, Table
from tidebook.receipts import NO_ROWS, Tally

_NEW = "/new"
"""Labels the incoming rows in a count by unit. No unit has this id."""


class TemporaryViews(SparkDatabase):
    """The session of a commit. It takes Spark SQL as it is, and its temporary tables are views."""

    def __init__(self, client: SparkClient) -> None:
        super().__init__(client)
        self.dialect = "spark"
        self.views: dict[TableName | str, str] = {}

    def table_sql(self, table: TableName | str) -> str:
        return self.views[table]

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        return self._client.fetch(sql)

    def temporary(self, name: str, query: str) -> TableName:
        self.views[table := TableName("temp", name)] = self._client.view_of_result(query, eager=False)
        return table

    def delete_matching(self, table: TableName, other: TableName, key: Sequence[str]) -> None:
        self.views[table] = self._client.view_of_query(self.without(self.views[table], self.views[other], key))

    def without(self, rows: str, keys: str, key: Sequence[str]) -> str:
        """A query for the rows whose key is not among the keys."""
        return f"select t.* from {rows} t left anti join {keys} n on {self.same_key('t', 'n', key)}"


class TableView(Table):
    """The stored rows, less the dropped partitions and the deleted keys, plus the added rows.

    These are kept as lists, and not as one view on top of another, so that the query plan does not grow with the
    number of units that share the commit.
    """

    database: TemporaryViews

    def __init__(self, stored: SparkTable) -> None:
        self._stored, self._client = stored, stored.client
        super().__init__(TemporaryViews(stored.client), stored.name)
        self.partitions = set(stored.partitions())
        """The units that have stored rows. None stands for rows that no unit loaded."""
        self.changed = set[str | None]()
        """The units whose partitions must be written again or removed."""
        self._dropped = set[str | None]()
        self._relabelled: dict[str, str] = {}
        self._deleted_keys: dict[tuple[str, ...], list[str]] = {}
        """For the columns of a key, queries for the values whose stored rows are deleted."""
        self._added: list[str] = []
        """Queries for the new rows."""
        self._added_draft: Draft | None = None
        """Set if the new rows are exactly those of one draft."""
        self._staged: dict[str, Draft] = {}
        """The draft behind each view that `stage` has made."""
        self._stored_query: str | None = None
        self._view: str | None = None
        self._matching: dict[str, dict[str | None, Tally]] = {}
        """The results of `_count_matching`, by the view of the keys."""

    def refresh(self) -> None:
        self.exists, self.columns = self._stored.exists, self._stored.columns

    # Reading

    @property
    def sql(self) -> str:
        if not self._view:
            for queries in (self._added, *self._deleted_keys.values()):
                if len(queries) > 1:  # They come from small units, and each would take a task in every later query.
                    joined = self._client.view_of_result(f"select /*+ coalesce(4) */ * from ({_union(queries)})")
                    queries[:] = [f"select * from {joined}"]
            parts = [*self._kept_rows(self.partitions), *self._added]
            empty = f"select {select_as(pa.schema([]), self.columns)} where false"
            self._view = self._client.view_of_query(_union(parts) or empty)
        return self._view

    def _kept_rows(self, units: set[str | None]) -> list[str]:
        """A query for what is left of these stored partitions, unless they are all dropped."""
        if not (units := units & self.partitions - self._dropped):
            return []
        self._stored_query = self._stored_query or self._stored.query()
        query = f"select {select_as(self._stored.columns, self.columns)} from ({self._stored_query})"
        if units != self.partitions:
            query = f"select * from ({query}) where {of_units(units)}"
        if cases := " ".join(f"when {literal(old)} then {literal(new)}" for old, new in self._relabelled.items()):
            label = f"case {UNIT} {cases} else {UNIT} end as {UNIT}"
            query = f"select {quote_all(self.columns.names[:-1])}, {label} from ({query})"
        for key, queries in self._deleted_keys.items():
            query = self.database.without(f"({query})", f"({_union(queries)})", key)
        return [query]

    def tallies(self, condition: str = "1 = 1") -> dict[str, Tally]:
        found = self._client.tallies(f"select * from {self.sql} where {condition}", self.columns)
        return {unit: tally for unit, tally in found.items() if unit}

    # Each query takes several Spark jobs, so a merge gets all its counts from one.

    def owners(self, keys: TableName, key: Sequence[str]) -> list[str | None]:
        """All the units, unless the table is empty."""
        staged = (draft.unit for draft in self._staged.values())
        return list({*self.partitions, *staged}) if self.partitions or self._added else []

    def tally_matching(self, keys: TableName, key: Sequence[str]) -> dict[str, Tally]:
        return {unit: tally for unit, tally in self._count_matching(keys, key).items() if unit and unit != _NEW}

    def tally_upserted(self, unit: str, new: TableName, key: Sequence[str]) -> Tally:
        if (counted := self._matching.get(self.database.table_sql(new))) is not None:
            return counted.get(_NEW, NO_ROWS)
        return self.tally(unit)  # The table was empty.

    def _count_matching(self, keys: TableName, key: Sequence[str]) -> dict[str | None, Tally]:
        """Count the rows that have one of these keys by unit, and the temporary table's own rows as _NEW."""
        if (view := self.database.table_sql(keys)) not in self._matching:
            parts = [f"select * from {self.sql} where {self.database.key_in(keys, key)}"]
            if not ((draft := self._staged.get(view)) and draft.fits(self.columns)):  # Or their tally is known.
                parts.append(self._select_new(view, literal(_NEW)))
            self._matching[view] = self._client.tallies(_union(parts), self.columns)
        return self._matching[view]

    def only_draft(self) -> Draft | None:
        """The draft whose files, as they are, have all the rows of the changed partitions, if there is one."""
        keeps_stored_rows = self.changed & self.partitions - self._dropped
        draft = self._added_draft
        return draft if draft and draft.fits(self.columns) and not keeps_stored_rows else None

    def changed_rows(self) -> str:
        """A query for the new content of the changed partitions. Empty if they have none."""
        return _union([*self._kept_rows(self.changed), *self._added])

    # Changing

    def stage(self, draft: Draft) -> TableName:
        """A temporary table with a draft's rows in this table's columns, and ROW."""
        view = self._client.view_of_query(f"select {self._select_list(draft)}, {ROW} from {draft.view}")
        self.database.views[name := TableName("temp", "_tidebook_new")], self._staged[view] = view, draft
        return name

    def insert(self, draft: Draft) -> None:
        if draft.count:
            self._add(f"select {self._select_list(draft)} from {draft.view}", draft)

    def upsert(self, new: TableName, key: Sequence[str], names: Collection[str], *, clashing: bool = True) -> None:
        self.delete_matching(new, key)
        view = self.database.table_sql(new)
        self._add(self._select_new(view, UNIT), self._staged.get(view))

    def _select_new(self, view: str, unit: str) -> str:
        """The rows of a temporary table in this table's columns, with an expression for `_unit`."""
        listed = select_as(self._client.schema_of(f"select * from {view}"), pa.schema([*self.columns][:-1]))
        return f"select {listed}, {unit} as {UNIT} from {view}"

    def _select_list(self, draft: Draft) -> str:
        return select_as(with_unit(draft.schema), self.columns)

    def _add(self, query: str, draft: Draft | None) -> None:
        self._added_draft = None if self._added else draft
        self._added.append(query)
        self._view = None

    def delete_matching(self, keys: TableName, key: Sequence[str]) -> None:
        if not (self.owners(keys, key) and (owners := self._count_matching(keys, key).keys() - {_NEW})):
            return
        self.changed |= owners  # The commit knows of them all but None.
        view = self.database.table_sql(keys)
        self._deleted_keys.setdefault(tuple(key), []).append(f"select {quote_all(key)} from {view}")
        if self._added:
            self._added, self._added_draft = [self.database.without(f"({_union(self._added)})", view, key)], None
        self._view = None

    def drop_partitions(self, units: Iterable[str | None]) -> None:
        """Remove the stored rows of these units. No unit is in a commit twice, so they have no new ones yet."""
        self._dropped.update(units)
        self._view = None

    def clear(self) -> None:
        self.drop_partitions(self.partitions)
        self.changed |= self.partitions
        self._added, self._added_draft = [], None

    def relabel(self, units: Iterable[str], unit: str) -> None:
        self._relabelled |= dict.fromkeys(units, unit)
        self._view = None


def _union(queries: Iterable[str]) -> str:
    return " union all ".join(f"({query})" for query in queries)
