"""A load whose `from` and `to` share a database. Its rows never leave it."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from tidebook.config.model import fields
from tidebook.config.shaping import Shaping
from tidebook.config.tables import TableDestination, TableName, TableSource
from tidebook.connectors.context import UnitContext
from tidebook.destinations.table.commit import write_unit
from tidebook.destinations.table.destination import TableWriter
from tidebook.destinations.table.incoming import ROW
from tidebook.destinations.table.table import NOTHING
from tidebook.engines.address import address_of
from tidebook.engines.columns import ANY_NUMBER, INSTANT, UNIT, find
from tidebook.engines.database import Database
from tidebook.engines.opening import open_database
from tidebook.engines.values import check_fits, is_bounded
from tidebook.errors import Failure
from tidebook.rows.inference.columns import convert
from tidebook.rows.types import needs_value_check
from tidebook.sources.table.source import column_of, is_model, unit_query
from tidebook.sources.table.watermark import Progress
from tidebook.task import Outcome


def _stays_inside(context: UnitContext, source: TableSource) -> bool:
    """Not if rows are shaped on the way, nor in SQLite, whose temporary tables forget the declared types."""
    address = address_of(context, source.connection)
    shaped = any(context.load.given(key) for key in fields(Shaping))
    return is_model(context) and not shaped and address.engine.runs_models_in_place


def load_in_place(context: UnitContext) -> Outcome | None:
    """None if the load has to go the ordinary way. That is also the one to deal with too few rows, or a null key."""
    source, destination = context.load.from_, context.load.to
    if not isinstance(source, TableSource) or not isinstance(destination, TableDestination):
        return None
    if not _stays_inside(context, source):
        return None
    writer = TableWriter(context, destination)
    with open_database(context, destination.connection) as database:
        seen, locked = writer.look(context, database), writer.locked(database)  # No commit may follow the query.
        with database.in_zone(context.sql_zone):
            query, known = unit_query(database, context, seen, source)
            result = _keep_result(database, query)
        rows = _Held(database, result, known)
        if rows.count < context.load.min_rows or rows.has_nulls(destination.key):
            return None
        progress = Progress(context, seen, source)
        if source.watermark:
            for batch in rows.read(column_of(rows.schema, "watermark", source.watermark).name):
                progress.see(batch.column(0))
        with locked:
            table = writer.table(context, database)
            return write_unit(context, destination, table, seen._replace(schema=None), rows, progress.watermark())


def _keep_result(database: Database, query: str) -> TableName:
    names = [name for name in database.result_names(query) if name.lower() != UNIT]
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise Failure(f"The query gives {count} columns the name `{name}`. Rename them with `as`.")
    if not (kept := database.quote_all(names)):
        raise Failure("The query gives no column but `_unit`. Select the ones to load.")
    return database.temporary("_tidebook_result", f"select {kept} from ({query}\n) q")


class _Held:
    """A query's result in a temporary table, so that it is worked out before the lock is taken."""

    def __init__(self, database: Database, table: TableName, known: pa.Schema | None) -> None:
        self._database, self.sql = database, database.table_sql(table)
        # In MySQL, the table does not say which of its `datetime` columns are instants.
        instants = {column.name for column in known or () if column.type == INSTANT}
        self.schema = pa.schema(
            column.with_type(INSTANT) if column.name in instants else column for column in database.columns(table) or ()
        )
        self.tally = database.tallies(f"select r.*, 'all' as {UNIT} from {self.sql} r", self.schema).get("all", NOTHING)
        self.count = self.tally.rows

    def read(self, name: str) -> pa.RecordBatchReader:
        return self._database.read(f"select {self._database.quote(name)} from {self.sql}", self.schema)

    def has_nulls(self, names: Iterable[str]) -> bool:
        columns = [column for name in names if (column := find(self.schema, name)) is not None]
        nulls = " or ".join(f"{self._database.quote(column.name)} is null" for column in columns)
        return bool(nulls and self._database.fetch(f"select 1 from {self.sql} where {nulls} limit 1"))

    def insert(self, table: TableName, columns: pa.Schema, unit: str, *, numbered: bool = False) -> None:
        database = self._database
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
