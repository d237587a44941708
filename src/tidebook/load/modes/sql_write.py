"""What the modes that run SQL are given, and the steps that they share."""

from dataclasses import fields
from functools import cached_property
from typing import Self

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.engines.columns import UNIT, find
from tidebook.engines.database import Database
from tidebook.load.modes.write import Write
from tidebook.load.sql_table import ROW, SqlTransaction, Table
from tidebook.sources.table.watermark import Tail, fetched_tail, replaced_tail


class SqlWrite(Write):
    """A Write into a table that SQL can change."""

    transaction: SqlTransaction

    @classmethod
    def of(cls, write: Write) -> Self:
        """The same write, with which it shares its lists."""
        assert isinstance(write.transaction, SqlTransaction), "only an engine can have the modes with a key"
        return cls(*(getattr(write, one.name) for one in fields(Write)))

    @property
    def table(self) -> Table:
        return self.transaction.table

    @property
    def database(self) -> Database:
        return self.table.database

    @property
    def columns(self) -> pa.Schema:
        """The table's column for each incoming one."""
        return pa.schema(self.table.fields(self.schema.names))

    @property
    def key(self) -> list[pa.Field]:
        return self.table.fields(self.config.key)

    @property
    def watermark_column(self) -> pa.Field | None:
        source = self.context.load.table_source
        return find(self.columns, source.watermark) if source and source.watermark else None

    @property
    def keeps_tally(self) -> bool:
        return self.transaction.keeps_tally(self.change)

    @cached_property
    def tail(self) -> Tail | None:
        """Set if a table or query was read only from its watermark on."""
        return fetched_tail(self.context, self.state, self.change.watermark) if self.context.load.table_source else None

    @cached_property
    def replaced(self) -> Tail | None:
        """Set if the rows stand in for only this part of the unit's earlier ones."""
        return replaced_tail(self.context, self.state, self.change.watermark)

    def stage(self, names: list[str]) -> TableName:
        """Put the incoming rows in a temporary table that has these of the table's columns, `_unit` and ROW."""
        return self.transaction.stage(self.change, self.rows, names)

    def latest_by_key(self, names: list[str]) -> tuple[TableName, bool]:
        """A temporary table with these columns and one incoming row per key, and whether that is all the rows."""
        database = self.database
        key = ", ".join(database.exact(database.quote(column.name), column.type) for column in self.key)
        selected = database.quote_all([*names, UNIT])
        new = self.stage(names)
        if (is_whole := self.transaction.has_unique_keys(self.change)) is None:
            repeated = f"select 1 from {database.table_sql(new)} group by {key} having count(*) > 1 limit 1"
            is_whole = not database.fetch(repeated)
        if not is_whole:
            order = f"{ROW} desc"
            for newest in self.table.fields([self.config.newest] if self.config.newest else []):
                column = database.quote(newest.name)
                order = f"{column} is null, {database.ordered(column, newest.type)} desc, {order}"
            place = f"row_number() over (partition by {key} order by {order}) as _tidebook_place"
            ranked = f"select {selected}, {place} from {database.table_sql(new)}"
            new = database.temporary(
                "_tidebook_latest", f"select {selected} from ({ranked}) n where _tidebook_place = 1"
            )
        return database.prepare_join(new, self.key), is_whole
