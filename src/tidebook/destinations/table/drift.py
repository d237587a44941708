"""Making a table fit its new rows: columns are added and types widen. Anything else stops the load."""

from typing import NamedTuple

import pyarrow as pa

from tidebook.config.shaping import OWN_COLUMNS
from tidebook.connectors.context import UnitContext
from tidebook.destinations.table.table import Table
from tidebook.engines.columns import ANY_NUMBER, BY_QUERY, UNIT_COLUMN, by_name, content, native_type
from tidebook.engines.database import Database
from tidebook.errors import Failure
from tidebook.rows.inference.columns import convert
from tidebook.rows.types import is_exact, needs_value_check, same_checksum, widen


class Drift(NamedTuple):
    added: list[pa.Field]
    widened: list[tuple[pa.Field, pa.DataType]]


def drift(table: Table, incoming: pa.Schema) -> Drift:
    database, existing = table.database, by_name(table.columns)
    found = Drift([], [])
    for column in by_name(pa.schema([*incoming, UNIT_COLUMN])).values():
        if (old := existing.get(column.name.lower())) is None:
            _check_column_name(database, column.name)
            found.added.append(pa.field(column.name, database.stored(column.type), metadata=_native(column)))
        elif (kind := _holding_both(database, old, column.type)) != old.type:
            found.widened.append((old, kind))
    return found


def announce(context: UnitContext, table: Table, incoming: pa.Schema) -> None:
    """Name the new columns, and the missing ones with them, since a renamed column loads as null in silence."""
    had, has = (by_name(content(columns)) for columns in (table.columns, incoming))
    new, missing = (
        ", ".join(f"`{column.name}`" for name, column in one.items() if name not in {*other, *OWN_COLUMNS})
        for one, other in ((has, had), (had, has))
    )
    if new:
        lacking = f" Missing from it, and so null in its rows: {missing}." if missing else ""
        context.log.notice(f"{context.unit.job}: new in the source, and added to the table: {new}.{lacking}")


def evolve(table: Table, change: Drift) -> None:
    """Call this before any change to rows, because MySQL commits at each of these statements."""
    database = table.database
    for old, kind in change.widened:
        if kind != ANY_NUMBER and needs_value_check(old.type, kind):
            for batch in database.read(f"select {database.quote(old.name)} from {table.sql}", table.columns):
                convert(old.name, batch.column(0), kind)
    for old, kind in change.widened:
        if not pa.types.is_null(old.type) and kind != ANY_NUMBER and not same_checksum(old.type, kind):
            table.receipts.forget_checksums()
        database.retype(table.name, old, kind)
    if not table.exists:
        _check_length(database, "table", table.name.name, "Give it a shorter one.")
        database.create(table.name, pa.schema(change.added))
    else:
        for column in change.added:
            database.add_column(table.name, column)
    if any(change):
        table.look()


def fit(table: Table, incoming: pa.Schema) -> None:
    had_units = table.has_units
    evolve(table, drift(table, incoming))
    if not had_units:
        table.database.index(table.name, [UNIT_COLUMN])


def _holding_both(database: Database, old: pa.Field, incoming: pa.DataType) -> pa.DataType:
    if pa.types.is_null(incoming) or old.type == (incoming := database.stored(incoming)):
        return old.type
    if old.type == ANY_NUMBER:
        if not is_exact(incoming) and not pa.types.is_floating(incoming):
            widen(old.name, pa.decimal128(38, 9), incoming)
        return old.type
    if incoming == ANY_NUMBER and (is_exact(old.type) or pa.types.is_null(old.type)):
        return incoming
    wider = widen(old.name, old.type, incoming)
    return old.type if wider == old.type else database.stored(wider)


def _native(column: pa.Field) -> dict[str, str] | None:
    """A load inside one database keeps the types that only it has."""
    return {"native": native} if (native := native_type(column)) else None


def _check_column_name(database: Database, name: str) -> None:
    advice = f"Rename it {BY_QUERY}. For CSV or Excel, `names` with `skip: 1` replaces the header."
    _check_length(database, "column", name, advice)
    if name in database.system_columns:
        raise Failure(f"{database.label} keeps the column name `{name}` for itself. {advice}")


def _check_length(database: Database, what: str, name: str, advice: str) -> None:
    if database.longest_name and len(name.encode()) > database.longest_name:
        raise Failure(
            f"The {what} name `{name}` is longer than the {database.longest_name} bytes that {database.label} "
            f"allows. {advice}"
        )
