"""Comparing the rows of a model's unit with what its query gives now, for `verify --deep`."""

from collections.abc import Collection
from functools import partial

import pyarrow as pa

from tidebook.config.tables import TableDestination, TableName
from tidebook.context import UnitContext
from tidebook.destinations.table.destination import TableWriter
from tidebook.destinations.table.in_place import QueryResult, can_load_in_place, run_query
from tidebook.destinations.table.key_check import read_source
from tidebook.destinations.table.table import LoadedTable
from tidebook.destinations.table.transaction import stage_rows
from tidebook.engines.columns import content, find
from tidebook.engines.opening import open_database
from tidebook.load.modes.key_sets import KeySets
from tidebook.load.modes.sql_write import best_by_key
from tidebook.load.sql_table import ROW
from tidebook.rows.row_comparison import have_same_rows
from tidebook.rows.staging import StagedRows
from tidebook.wording import counted


def compare_with_query(context: UnitContext, ignored: Collection[str]) -> str | None:
    """Say how a unit's rows differ from those of its query, if they do. It writes only temporary tables.

    `ignored` are the lower-case names of columns whose values are not compared.
    """
    config = context.load.table_destination
    assert config
    state = TableWriter(context, config).read_state(context)
    staged = None if can_load_in_place(context) else read_source(context, state)
    with open_database(context, config.connection) as database:
        table = LoadedTable(database, TableName.parse(config.table.render(context.scope)))
        return _compare(table, config, context.unit.id, staged or run_query(context, state, table)[0], ignored)


def _compare(
    table: LoadedTable, config: TableDestination, unit: str, rows: StagedRows | QueryResult, ignored: Collection[str]
) -> str | None:
    database, names, mine = table.database, content(rows.schema).names, table.of_units([unit])
    if not rows.count:
        held = _count(table, f"{table.sql} where {mine}")
        return f"{counted(held, 'row')} where its query gives none" if held else None
    for name in (name for name in names if find(table.columns, name) is None):
        return f"its query gives a column `{name}`, which the table lacks"
    names = [column.name for column in table.fields(names)]
    new = stage_rows(table, rows, names, unit)
    expected = f"{database.table_sql(new)} t"
    if config.key:
        keys = KeySets(table, config.key)
        has_key = " and ".join(f"{database.quote(name)} is not null" for name in keys.names)
        best = best_by_key(table, config, "_tidebook_latest", f"{expected} where {has_key}", names, ROW)
        # Where another unit has the same key, that one's row may have won.
        expected = f"{database.table_sql(best)} t where not {keys.has(table.name, f'not m.{mine}')}"
    stored = f"{table.sql} where {mine}"
    if (held := _count(table, stored)) != (given := _count(table, expected)):
        return f"{counted(held, 'row')} where its query gives {given:,}"
    columns = pa.schema(table.fields(name for name in names if name.lower() not in ignored))
    listed = database.quote_all(columns.names)
    one, other = (partial(database.read, f"select {listed} from {side}", table.columns) for side in (stored, expected))
    return None if not listed or have_same_rows(one, other, columns) else "its values differ from those of its query"


def _count(table: LoadedTable, rows: str) -> int:
    return int(table.database.fetch(f"select count(*) from {rows}")[0][0])
