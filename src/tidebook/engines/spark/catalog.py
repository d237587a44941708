"""The tables as one session sees them: the committed ones, under its own temporary tables and uncommitted changes."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.engines.columns import UNIT, UNIT_COLUMN, find
from tidebook.engines.spark import translate
from tidebook.engines.spark.table import SparkTable, fits_folder, located, with_unit
from tidebook.engines.spark.types import check_distinct, literal, select_as
from tidebook.engines.spark.work import Work
from tidebook.errors import Conflict, Failure

TEMP = "temp"


@dataclass(frozen=True)
class Content:
    view: str
    columns: pa.Schema
    comment: str | None = None
    keeps_receipts: bool = False
    """It is the committed table, perhaps with changes to its rows."""


class Catalog:
    def __init__(self, work: Work) -> None:
        self.work = work
        self._tables: dict[TableName, SparkTable] = {}
        self._committed: dict[TableName, Content] = {}
        self._own: dict[TableName, Content | None] = {}

    def resolve(self, name: TableName) -> TableName:
        """A single name means a temporary table, if there is one."""
        temporary = located(name._replace(schema=TEMP))
        return temporary if not name.schema and self._own.get(temporary) else located(name)

    def _table(self, name: TableName) -> SparkTable:
        if name not in self._tables:
            self._tables[name] = SparkTable(self.work, name)
            self._tables[name].settle()
        return self._tables[name]

    def columns(self, name: TableName) -> pa.Schema | None:
        """This needs no Spark."""
        if (name := self.resolve(name)) in self._own or name.schema == TEMP:
            return content.columns if (content := self._own.get(name)) else None
        return table.columns if (table := self._table(name)).exists else None

    def get(self, name: TableName) -> Content | None:
        if (name := self.resolve(name)) in self._own or name.schema == TEMP:
            return self._own.get(name)
        if name.schema == "information_schema":
            return self._information(name.name)
        if name not in self._committed and fits_folder(name) and (table := self._table(name)).exists:
            view = self.work.view(self.work.sql(table.rows()))
            self._committed[name] = Content(view, table.columns, table.manifest.comment, keeps_receipts=True)
        return self._committed.get(name)

    def need(self, name: TableName) -> Content:
        if not (content := self.get(name)):
            raise Failure(f"{self.work.warehouse.label} has no table `{name}`. Run the job that makes it first.")
        return content

    def sql(self, tree: translate.Node) -> str:
        return translate.write(translate.redirect(tree, lambda name: found.view if (found := self.get(name)) else None))

    def hold(self, query: str, like: Content | None = None) -> Content:
        """Work the query out now, so that its random values and errors come once."""
        columns = self.work.columns(query)
        check_distinct(columns.names)
        with self.work.calling() as spark:
            view = self.work.view(spark.sql(query).localCheckpoint())
        return replace(like, view=view, columns=columns) if like else Content(view, columns)

    def set(self, name: TableName, content: Content | None) -> None:
        if name.schema != TEMP:
            self._table(name).sweep()
        self._own[name] = content

    def _information(self, name: str) -> Content | None:
        """`information_schema.tables` and `.schemata`."""
        manifests = {
            one: SparkTable(self.work, one).manifest for one in self.work.warehouse.tables() if one not in self._own
        }
        comments = {one: manifest.comment for one, manifest in manifests.items() if manifest.schema}
        comments |= {one: content.comment for one, content in self._own.items() if content and one.schema != TEMP}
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
        return Content(self.work.view(self.work.sql(query)), self.work.columns(query))

    def commit(self) -> None:
        """Each changed table is written whole. None is published before all are ready."""
        changed = sorted(name for name in self._own if name.schema != TEMP)
        drafts = [self._draft(self._tables[name], self._own[name]) for name in changed]
        with ExitStack() as locks:
            for table in (self._tables[name] for name in changed):
                before = table.manifest.version
                locks.enter_context(table.locked())
                if table.manifest.version != before:
                    raise Conflict(f"Another job changed {table.name} meanwhile.")
            for name, (draft, filled) in zip(changed, drafts, strict=True):
                table, content = self._tables[name], self._own[name]
                table.publish(
                    content.columns if content else None,
                    draft,
                    filled,
                    table.partitions(),
                    comment=content and content.comment,
                    receipts=table.manifest.receipts if content and content.keeps_receipts else (),
                )
        self.forget()

    def _draft(self, table: SparkTable, content: Content | None) -> tuple[str | None, list[str | None]]:
        if not content:
            return None, []
        if (unit := find(content.columns, UNIT)) and unit.type != UNIT_COLUMN.type:
            raise Failure(f"The column `{UNIT}` of {table.name} must be text, as it is Tidebook's own. Rename it.")
        draft = table.draft(f"select {select_as(content.columns, with_unit(content.columns))} from {content.view}")
        units = self.work.rows(f"select distinct {UNIT} from {self.work.read(draft, with_unit(content.columns))}")
        return draft, [one or None for (one,) in units]

    def forget(self) -> None:
        """Drop the uncommitted changes, and look at the tables afresh."""
        self._own = {name: content for name, content in self._own.items() if name.schema == TEMP}
        self._tables, self._committed = {}, {}
