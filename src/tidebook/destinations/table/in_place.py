"""A load whose `from` and `to` share a database. Its rows never leave it."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from tidebook.config.model import fields
from tidebook.config.shaping import Shaping
from tidebook.config.tables import TableName
from tidebook.context import UnitContext
from tidebook.destinations.table.table import LoadedTable
from tidebook.engines.address import address_of
from tidebook.engines.columns import ANY_NUMBER, INSTANT, UNIT, find
from tidebook.engines.database import Database
from tidebook.engines.values import check_fits, is_bounded
from tidebook.errors import Failure
from tidebook.load.sql_table import ROW
from tidebook.receipts import NO_ROWS, DestinationState
from tidebook.rows.inference.columns import convert
from tidebook.rows.types import needs_value_check
from tidebook.sources.table.source import column_of, is_model, unit_query
from tidebook.sources.table.watermark import WatermarkTracker


def can_load_in_place(context: UnitContext) -> bool:
    """Whether the load is a model whose rows are not shaped on the way, in an engine that can hold its result."""
    if not (source := context.load.table_source) or any(context.load.given(key) for key in fields(Shaping)):
        return False
    return is_model(context) and address_of(context, source.connection).engine.runs_models_in_place


def run_query(context: UnitContext, state: DestinationState, table: LoadedTable) -> tuple["QueryResult", str | None]:
    """Run the unit's query in the database of its table. Returns the result, and the watermark that it reached."""
    database, source = table.database, context.load.table_source
    assert source
    with database.in_zone(context.sql_zone):
        query, known = unit_query(database, context, state, source)
        kept = _keep_result(database, query)
    result, tracker = QueryResult(table, kept, known), WatermarkTracker(context, state, source)
    if source.watermark:
        for batch in result.read(column_of(result.schema, "watermark", source.watermark).name):
            tracker.observe(batch.column(0))
    return result, tracker.watermark(result.schema)


def _keep_result(database: Database, query: str) -> TableName:
    names = [name for name in database.result_names(query) if name.lower() != UNIT]
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise Failure(f"The query gives {count} columns the name `{name}`. Rename them with `as`.")
    if not (kept := database.quote_all(names)):
        raise Failure("The query gives no column but `_unit`. Select the ones to load.")
    return database.temporary("_tidebook_result", f"select {kept} from ({query}\n) q")


class QueryResult:
    """A query's result in a temporary table, so that it is worked out before the lock is taken."""

    def __init__(self, target: LoadedTable, table: TableName, known: pa.Schema | None) -> None:
        self.database = database = target.database
        self.sql, self.has_native_checksum = database.table_sql(table), target.has_native_checksums
        # In MySQL, the table does not say which of its `datetime` columns are instants.
        instants = {column.name for column in known or () if column.type == INSTANT}
        self.schema = pa.schema(
            column.with_type(INSTANT) if column.name in instants else column for column in database.columns(table) or ()
        )
        self.tally = target.tally_query(f"select r.*, 'all' as {UNIT} from {self.sql} r", self.schema).get(
            "all", NO_ROWS
        )
        self.count = self.tally.rows

    def read(self, name: str) -> pa.RecordBatchReader:
        return self.database.read(f"select {self.database.quote(name)} from {self.sql}", self.schema)

    def has_nulls(self, names: Iterable[str]) -> bool:
        columns = [column for name in names if (column := find(self.schema, name)) is not None]
        nulls = " or ".join(f"{self.database.quote(column.name)} is null" for column in columns)
        return bool(nulls and self.database.fetch(f"select 1 from {self.sql} where {nulls} limit 1"))

    def as_stored(self, columns: pa.Schema, unit: str) -> str:
        """A subquery for the rows under the names of a table's `columns`, and with `_unit`."""
        quote = self.database.quote
        values = (
            f"{quote(given)} as {quote(name)}" for given, name in zip(self.schema.names, columns.names, strict=True)
        )
        return f"(select {', '.join(values)}, {self.database.literal(unit)} as {UNIT} from {self.sql}) r"

    def insert(self, table: TableName, columns: pa.Schema, unit: str, *, numbered: bool = False) -> None:
        """Copy the rows into a table. `columns` has its column for each of the result's."""
        database = self.database
        pairs = [pair for pair in zip(self.schema, columns, strict=True) if not pa.types.is_null(pair[0].type)]
        for given, column in pairs:
            for batch in self.read(given.name) if is_bounded(column) else ():
                check_fits(column, batch.column(0))
            if column.type not in (given.type, ANY_NUMBER) and needs_value_check(given.type, column.type):
                for batch in self.read(given.name):
                    convert(given.name, batch.column(0), column.type)
        names = [*(column.name for _, column in pairs), UNIT, *([ROW] if numbered else [])]
        values = [*(database.quote(given.name) for given, _ in pairs), database.literal(unit)]
        values += ["row_number() over ()"] if numbered else []
        database.insert_select(table, names, f"select {', '.join(values)} from {self.sql}")
