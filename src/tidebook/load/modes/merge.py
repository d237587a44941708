"""merge: one row per key, and the same row whatever order the units commit in."""

from collections.abc import Collection

import pyarrow as pa

from tidebook.config.tables import TableDestination, TableName
from tidebook.connectors.context import UnitContext
from tidebook.destinations.table.receipts import rank
from tidebook.destinations.table.table import NOTHING, Table, moved
from tidebook.destinations.table.write import Write, Written
from tidebook.engines.columns import UNIT, content, find, is_customised
from tidebook.errors import Failure, suggest
from tidebook.planning.units import ALWAYS
from tidebook.rows.types import is_text


def merge(write: Write) -> Written:
    held, table = write.inherit(), write.table
    if not write.rows.count:
        return Written(held, changed=False)
    names = write.columns.names
    new, whole = write.latest_by_key(names)
    key = [column.name for column in write.key]
    owners = owners_of(table, new, key)
    whole &= not drop_losers(table, new, write.unit, owners, write.config, correcting=corrects_itself(write.context))
    displaced = table.tallies(write.database.key_in(new, key)) if any(owners) else {}
    upsert(table, new, key, names, clashing=bool(owners))
    table.account(displaced, {}, but=[write.unit])
    verbatim = whole and write.is_verbatim
    added = write.rows.tally if verbatim else table.tally(write.unit, write.database.key_in(new, key))
    changed = displaced != ({write.unit: added} if added.rows else {})
    return Written(held and moved(held, displaced.get(write.unit, NOTHING), added), changed)


def corrects_itself(context: UnitContext) -> bool:
    """Whether the unit's new rows beat its earlier ones whatever `newest` says.

    A file or a window that is read again is a correction. Other units gather many pulls, and a late one may be stale.
    """
    source = context.load.from_
    is_bounded = context.unit.window != ALWAYS or hasattr(source, "files")
    return context.repair or (is_bounded and not getattr(source, "watermark", None))


def check_key(context: UnitContext, config: TableDestination, incoming: pa.Schema) -> None:
    for setting, names in (("key", config.key), ("newest", [config.newest] if config.newest else [])):
        for name in names:
            if find(incoming, name) is None:
                raise Failure(f"`{setting}` names `{name}`, which the rows lack.{suggest(name, incoming.names)}")
    if not config.newest or (column := find(incoming, config.newest)) is None:
        return
    if (is_text(column.type) or column.type == pa.json_()) and column.name.lower() not in map(
        str.lower, context.load.columns
    ):
        raise Failure(
            f"`newest` names `{column.name}`, which is text, so 9 would be newer than 10. Declare its type, as in "
            f"`columns: {{{column.name}: timestamptz}}`, with `date_format` or `derive` if it needs parsing. "
            "If its order as text is the right one, declare it as `text`."
        )


def owners_of(table: Table, new: TableName, key: list[str]) -> list[str | None]:
    """The units that hold a row with one of the new keys. None stands for rows that no unit loaded."""
    return [owner for (owner,) in table.database.fetch(f"select distinct t.{UNIT} {_pairs(table, new, key)}")]


def _pairs(table: Table, new: TableName, key: list[str]) -> str:
    database = table.database
    return f"from {table.sql} t join {database.table_sql(new)} n on {database.same_key('t', 'n', key)}"


def drop_losers(
    table: Table,
    new: TableName,
    unit: str,
    owners: list[str | None],
    config: TableDestination,
    *,
    correcting: bool = False,
) -> bool:
    """Remove from `new` the rows that lose to one in the table, and say whether there may have been any."""
    database, key = table.database, [column.name for column in table.fields(config.key)]
    later = [owner for owner in owners if owner and rank(owner) > rank(unit)]
    if not later and not (owners and config.newest):
        return False
    loses = database.among(f"t.{UNIT}", later)
    for column in table.fields([config.newest] if config.newest else []):
        loses = _by_newest(table, column, loses)
    if correcting:
        loses = f"({loses}) and (t.{UNIT} is null or t.{UNIT} <> {database.literal(unit)})"
    losing = f"select {database.quote_all(key, 'n.')} {_pairs(table, new, key)} where {loses}"
    losers = database.temporary("_tidebook_losers", losing)
    database.delete_matching(new, losers, key)
    return True


def _by_newest(table: Table, column: pa.Field, on_tie: str) -> str:
    database = table.database
    if pa.types.is_null(column.type):
        return on_tie
    old, new = (database.ordered(f"{side}.{database.quote(column.name)}", column.type) for side in "tn")
    tie = f"({old} = {new} or ({old} is null and {new} is null))"
    return f"{old} > {new} or ({new} is null and {old} is not null) or ({tie} and {on_tie})"


def upsert(table: Table, new: TableName, key: list[str], names: Collection[str], *, clashing: bool = True) -> None:
    database, selected = table.database, table.database.quote_all([*names, UNIT])
    adding = f"select {selected} from {database.table_sql(new)} n"
    if clashing and is_customised(content(table.columns)):
        # Deleting a row here could cascade, or lose the values of columns that are not the source's.
        database.update_matching(table.name, new, key, [name for name in (*names, UNIT) if name not in key])
        adding += f" where not exists (select 1 from {table.sql} t where {database.same_key('t', 'n', key)})"
    elif clashing:
        database.delete_matching(table.name, new, key)
    database.insert_select(table.name, [*names, UNIT], adding)
