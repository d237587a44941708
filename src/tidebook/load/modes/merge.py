"""merge: one row per key, and the same row whatever order the units commit in."""

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.context import UnitContext
from tidebook.engines.columns import UNIT, find
from tidebook.errors import Failure, suggest
from tidebook.load.destination import Rows
from tidebook.load.modes.sql_write import SqlWrite
from tidebook.load.modes.write import Write, Written
from tidebook.load.sql_table import Table
from tidebook.planning.units import ALWAYS
from tidebook.receipts import NO_ROWS, Tally, rank
from tidebook.rows.tallies import adjusted
from tidebook.rows.types import is_text


def merge(write: SqlWrite) -> Written:
    """Each row takes the place of the table's row with its key, unless that one is newer or of a later unit."""
    written = Written(write.inherit(), changed=False)
    if write.rows.count:
        written = _merge_rows(write, written.held)
    if (keys := write.change.deletes) and keys.count:
        deleted = _delete_keys(write, keys, written.held)
        written = Written(deleted.held, written.changed or deleted.changed)
    return written


def _merge_rows(write: SqlWrite, held: Tally | None) -> Written:
    table, names, key = write.table, write.columns.names, [column.name for column in write.key]
    new, is_whole = write.latest_by_key(names)
    owners = table.owners(new, key)
    newest, correcting = write.config.newest, _is_correction(write.context)
    is_whole &= not drop_losers(table, new, write.unit, owners, key, newest, correcting=correcting)
    displaced = table.tally_matching(new, key) if any(owners) else {}
    table.upsert(new, key, names, clashing=bool(owners))
    write.account(displaced, {})
    added = write.tally if is_whole and write.keeps_tally else table.tally_upserted(write.unit, new, key)
    changed = displaced != ({write.unit: added} if added.rows else {})
    return Written(held and adjusted(held, displaced.get(write.unit, NO_ROWS), added), changed)


def _delete_keys(write: SqlWrite, keys: Rows, held: Tally | None) -> Written:
    """Remove the rows with these keys, except those that a later unit has written."""
    table, database, key = write.table, write.database, [column.name for column in write.key]
    gone = database.prepare_join(write.transaction.stage(write.change, keys, key), write.key)
    if not (owners := table.owners(gone, key)):
        return Written(held, changed=False)
    drop_losers(table, gone, write.unit, owners, key, None)
    removed = table.tally_matching(gone, key)
    table.delete_matching(gone, key)
    write.account(removed, {})
    return Written(held and adjusted(held, removed.get(write.unit, NO_ROWS)), bool(removed) or None in owners)


def _is_correction(context: UnitContext) -> bool:
    """Whether the unit's new rows beat its earlier ones whatever `newest` says.

    A file or a window that is read again is a correction. Other units gather many pulls, and a late one may be stale.
    """
    is_bounded = context.unit.window != ALWAYS or context.load.file_source is not None
    return context.repair or (is_bounded and not context.load.is_incremental)


def check_key(write: Write) -> None:
    """Refuse rows that lack the columns of `key` and `newest`, or whose `newest` would sort wrongly."""
    config, incoming = write.config, write.schema
    for setting, names in (("key", config.key), ("newest", [config.newest] if config.newest else [])):
        for name in names:
            if find(incoming, name) is None:
                raise Failure(f"`{setting}` names `{name}`, which the rows lack.{suggest(name, incoming.names)}")
    if not config.newest or (column := find(incoming, config.newest)) is None:
        return
    is_declared = column.name.lower() in map(str.lower, write.context.load.columns)
    if (is_text(column.type) or column.type == pa.json_()) and not is_declared:
        raise Failure(
            f"`newest` names `{column.name}`, which is text, so 9 would be newer than 10. Declare its type, as in "
            f"`columns: {{{column.name}: timestamptz}}`, with `date_format` or `derive` if it needs parsing. "
            "If its order as text is the right one, declare it as `text`."
        )


def drop_losers(
    table: Table,
    new: TableName,
    unit: str,
    owners: list[str | None],
    key: list[str],
    newest: str | None,
    *,
    correcting: bool = False,
) -> bool:
    """Remove from `new` the rows that lose to one in the table, and say whether there were any."""
    database = table.database
    later = [owner for owner in owners if owner and rank(owner) > rank(unit)]
    if not later and not (owners and newest):
        return False
    loses = database.among(f"t.{UNIT}", later)
    for column in table.fields([newest] if newest else []):
        loses = _by_newest(table, column, loses)
    if correcting:
        loses = f"({loses}) and (t.{UNIT} is null or t.{UNIT} <> {database.literal(unit)})"
    losing = f"select {database.quote_all(key, 'n.')} {table.join(new, key)} where {loses}"
    losers = database.temporary("_tidebook_losers", losing)
    if not database.fetch(f"select 1 from {database.table_sql(losers)} limit 1"):
        return False
    database.delete_matching(new, losers, key)
    return True


def _by_newest(table: Table, column: pa.Field, on_tie: str) -> str:
    """A condition that the table's row is newer than the incoming one. Null is older than any value."""
    database = table.database
    if pa.types.is_null(column.type):
        return on_tie
    old, new = (database.ordered(f"{side}.{database.quote(column.name)}", column.type) for side in "tn")
    tie = f"({old} = {new} or ({old} is null and {new} is null))"
    return f"{old} > {new} or ({new} is null and {old} is not null) or ({tie} and {on_tie})"
