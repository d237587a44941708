"""The tables that one SQL session sees: the committed ones, its temporary ones, and its uncommitted changes."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.engines.columns import UNIT, UNIT_COLUMN, find
from tidebook.engines.spark import translate
from tidebook.engines.spark.client import SparkClient
from tidebook.engines.spark.table import SparkTable, is_valid_name, normalize_name, with_unit
from tidebook.engines.spark.types import check_distinct, literal, select_as
from tidebook.errors import Conflict, Failure

TEMP = "temp"


@dataclass(frozen=True)
class TableContent:
    """A table's rows, as a Spark view."""

    view: str
    columns: pa.Schema
    comment: str | None = None
    keeps_receipts: bool = False
    """True if it is the committed table, perhaps with changed rows. False if that was created anew."""


class Catalog:
    """Finds the view for each table name, and holds changes until `commit`."""

    def __init__(self, client: SparkClient) -> None:
        self.client = client
        self._tables: dict[TableName, SparkTable] = {}
        self._committed: dict[TableName, TableContent] = {}
        self._uncommitted: dict[TableName, TableContent | None] = {}

    def resolve(self, name: TableName) -> TableName:
        """The full name of a table. One with no schema is a temporary table, if there is such a one."""
        temporary = normalize_name(name._replace(schema=TEMP))
        return temporary if not name.schema and self._uncommitted.get(temporary) else normalize_name(name)

    def _table(self, name: TableName) -> SparkTable:
        if name not in self._tables:
            self._tables[name] = SparkTable(self.client, name)
            self._tables[name].refresh()
        return self._tables[name]

    def columns(self, name: TableName) -> pa.Schema | None:
        """A table's columns, or None if it does not exist. This does not start Spark."""
        if (name := self.resolve(name)) in self._uncommitted or name.schema == TEMP:
            return content.columns if (content := self._uncommitted.get(name)) else None
        return table.columns if (table := self._table(name)).exists else None

    def get(self, name: TableName) -> TableContent | None:
        if (name := self.resolve(name)) in self._uncommitted or name.schema == TEMP:
            return self._uncommitted.get(name)
        if name.schema == "information_schema":
            return self._information_schema(name.name)
        if name not in self._committed and is_valid_name(name) and (table := self._table(name)).exists:
            view = self.client.view_of_query(table.query())
            self._committed[name] = TableContent(view, table.columns, table.manifest.comment, keeps_receipts=True)
        return self._committed.get(name)

    def require(self, name: TableName) -> TableContent:
        if not (content := self.get(name)):
            raise Failure(f"{self.client.warehouse.label} has no table `{name}`. Run the job that makes it first.")
        return content

    def sql(self, tree: translate.Node) -> str:
        """The statement as Spark SQL, with a view in place of each table."""
        return translate.write(
            translate.replace_tables(tree, lambda name: found.view if (found := self.get(name)) else None)
        )

    def materialize(self, query: str, like: TableContent | None = None) -> TableContent:
        """Run a query now, so that its random values are fixed and its errors belong to this statement."""
        columns = self.client.schema_of(query)
        check_distinct(columns.names)
        view = self.client.view_of_result(query)
        return replace(like, view=view, columns=columns) if like else TableContent(view, columns)

    def set(self, name: TableName, content: TableContent | None) -> None:
        """Give a table new content, or drop it with None."""
        if name.schema != TEMP:
            self._table(name).remove_stale_drafts()
        self._uncommitted[name] = content

    def _information_schema(self, name: str) -> TableContent | None:
        """`information_schema.tables` and `.schemata`."""
        manifests = {
            one: SparkTable(self.client, one).manifest
            for one in self.client.warehouse.tables()
            if one not in self._uncommitted
        }
        comments = {one: manifest.comment for one, manifest in manifests.items() if manifest.schema}
        comments |= {
            one: content.comment for one, content in self._uncommitted.items() if content and one.schema != TEMP
        }
        rows = [
            f"({literal(one.schema)}, {literal(one.name)}, {'null' if comment is None else literal(comment)})"
            for one, comment in comments.items()
        ]
        values = ", ".join([*rows, "('main', '', '')"])
        listed = f"select * from values {values} t(table_schema, table_name, comment)"
        queries = {
            "tables": f"{listed} where table_name <> ''",
            "schemata": f"select distinct table_schema as schema_name from ({listed})",
        }
        if not (query := queries.get(name)):
            return None
        return TableContent(self.client.view_of_query(query), self.client.schema_of(query))

    def commit(self) -> None:
        """Write each changed table completely. None is published until all have been written."""
        changed = sorted(name for name in self._uncommitted if name.schema != TEMP)
        drafts = [self._draft(self._tables[name], self._uncommitted[name]) for name in changed]
        with ExitStack() as locks:
            for table in (self._tables[name] for name in changed):
                before = table.manifest.version
                locks.enter_context(table.locked())
                if table.manifest.version != before:
                    raise Conflict(f"Another job changed {table.name} meanwhile.")
            for name, (draft, filled) in zip(changed, drafts, strict=True):
                table, content = self._tables[name], self._uncommitted[name]
                table.publish(
                    content.columns if content else None,
                    draft,
                    filled,
                    table.partitions(),
                    comment=content and content.comment,
                    receipts=table.manifest.receipts if content and content.keeps_receipts else (),
                )
        self.rollback()

    def _draft(self, table: SparkTable, content: TableContent | None) -> tuple[str | None, list[str | None]]:
        """Write a table's new content to a draft. Returns its path, and the units that have rows in it."""
        if not content:
            return None, []
        if (unit := find(content.columns, UNIT)) and unit.type != UNIT_COLUMN.type:
            raise Failure(f"The column `{UNIT}` of {table.name} must be text, as it is Tidebook's own. Rename it.")
        draft = table.write_draft(
            f"select {select_as(content.columns, with_unit(content.columns))} from {content.view}"
        )
        units = self.client.fetch(
            f"select distinct {UNIT} from {self.client.view_of_files(draft, with_unit(content.columns))}"
        )
        return draft, [one or None for (one,) in units]

    def rollback(self) -> None:
        """Drop the uncommitted changes, and read the tables' manifests again when they are next needed."""
        self._uncommitted = {name: content for name, content in self._uncommitted.items() if name.schema == TEMP}
        self._tables, self._committed = {}, {}
