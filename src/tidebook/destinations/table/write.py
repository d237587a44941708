"""One unit's write: what each mode is given, and the steps that the modes share."""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from tidebook.config.tables import TableDestination, TableName
from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import DestinationState, Tally
from tidebook.destinations.table.incoming import ROW, Incoming
from tidebook.destinations.table.table import NOTHING, Table, moved
from tidebook.engines.columns import UNIT, find, is_customised
from tidebook.engines.database import Database
from tidebook.rows.types import same_checksum
from tidebook.sources.table.watermark import Tail


class Written(NamedTuple):
    held: Tally | None
    """None: it has to be counted in the table."""
    changed: bool = True


@dataclass(frozen=True, kw_only=True)
class Write:
    context: UnitContext
    config: TableDestination
    table: Table
    rows: Incoming
    seen: DestinationState
    strays: list[str]
    """Superseded units that have rows and no receipt."""
    tail: Tail | None
    """Set if the source read only from its watermark on."""
    returned: Tail | None
    """Set if the rows stand in for only this part of the unit's earlier ones."""
    watermark: str | None

    @property
    def database(self) -> Database:
        return self.table.database

    @property
    def unit(self) -> str:
        return self.context.unit.id

    @property
    def superseded(self) -> list[str]:
        return sorted({self.unit, *self.strays, *(receipt.unit.id for receipt in self.seen.receipts)})

    @property
    def columns(self) -> pa.Schema:
        """The table's column for each incoming one."""
        return pa.schema(self.table.fields(self.rows.schema.names))

    @property
    def key(self) -> list[pa.Field]:
        return self.table.fields(self.config.key)

    @property
    def watermark_column(self) -> pa.Field | None:
        return find(self.columns, getattr(self.context.load.from_, "watermark", None) or "")

    @property
    def is_verbatim(self) -> bool:
        return is_verbatim(self.table, self.rows.schema)

    def insert(self) -> None:
        if self.rows.count:
            self.rows.insert(self.table.name, self.columns, self.unit)

    def inherit(self) -> Tally | None:
        """Make the superseded units' rows this unit's, and return their tally if the receipts can tell it."""
        if others := [unit for unit in self.superseded if unit != self.unit]:
            relabel(self.table, others, self.unit)
        if self.context.repair or self.strays:
            return None
        if not self.seen.receipts:
            return NOTHING
        held = NOTHING
        for receipt in self.table.receipts.of(self.superseded).values():
            held = moved(held, added=receipt.held)
        return held

    def hold(self, names: list[str]) -> TableName:
        """Put the incoming rows in a temporary table that has these of the table's columns, `_unit` and ROW."""
        shape = f"select {self.database.quote_all([*names, UNIT])}, {2**62} as {ROW} from {self.table.sql} where 1 = 0"
        new = self.database.temporary("_tidebook_new", shape)
        self.rows.insert(new, self.columns, self.unit, numbered=True)
        return new

    def latest_by_key(self, names: list[str]) -> tuple[TableName, bool]:
        """A temporary table with these columns and one incoming row per key, and whether that is all the rows."""
        database = self.database
        key = ", ".join(database.exact(database.quote(column.name), column.type) for column in self.key)
        selected = database.quote_all([*names, UNIT])
        new = self.hold(names)
        whole = not database.fetch(
            f"select 1 from {database.table_sql(new)} group by {key} having count(*) > 1 limit 1"
        )
        if not whole:
            order = f"{ROW} desc"
            for newest in self.table.fields([self.config.newest] if self.config.newest else []):
                column = database.quote(newest.name)
                order = f"{column} is null, {database.ordered(column, newest.type)} desc, {order}"
            place = f"row_number() over (partition by {key} order by {order}) as _tidebook_place"
            ranked = f"select {selected}, {place} from {database.table_sql(new)}"
            new = database.temporary(
                "_tidebook_latest", f"select {selected} from ({ranked}) n where _tidebook_place = 1"
            )
        return database.prepare_join(new, self.key), whole


def is_verbatim(table: Table, incoming: pa.Schema) -> bool:
    """Whether such rows have the same tally in the table as they had on the way in."""
    pairs = zip(incoming.types, (column.type for column in table.fields(incoming.names)), strict=True)
    kept = all(pa.types.is_null(given) or given == kind or same_checksum(given, kind) for given, kind in pairs)
    return kept and not is_customised(table.columns)


def relabel(table: Table, units: list[str], unit: str) -> None:
    label = table.database.literal(unit)
    table.database.execute(f"update {table.sql} set {UNIT} = {label} where {table.of_units(units)}")
