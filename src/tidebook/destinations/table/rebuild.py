"""`--full`: units are written to a shadow table, which then takes the table's place at once."""

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from tidebook.config.tables import TableDestination, TableName
from tidebook.destinations.table.table import LoadedTable
from tidebook.engines.columns import UNIT, UNIT_COLUMN, by_name, content, is_customised
from tidebook.errors import Failure
from tidebook.load.destination import empty_rebuild
from tidebook.load.modes.merge import drop_losers
from tidebook.receipts import NO_ROWS


def discard(shadow: LoadedTable) -> None:
    """Drop a shadow table, with its rejects, sightings and receipts."""
    for table in (shadow, shadow.rejects(), shadow.sightings()):
        if table.exists:
            table.database.drop(table.name)
    shadow.receipts.remove()


def swap_in(config: TableDestination, live: LoadedTable, shadow: LoadedTable, keep: Collection[str]) -> None:
    """Replace the rows of all jobs but those in `keep`. Call this in a transaction that locks the live table."""
    kept = " or ".join([f"{UNIT} is null", *(_of_job(live, job) for job in keep)])
    if config.write_mode == "overwrite":
        kept = "1 = 0"
    if live.exists:
        live.fit(pa.schema([]))
        if not config.allow_empty and not shadow.has_rows() and live.has_rows(f"not ({kept})"):
            raise empty_rebuild(live.name)
    rebuilt = shadow.receipts.select()
    others = [receipt for receipt in live.receipts.select() if receipt.unit.job in keep and live.exists]
    is_mixed = live.exists and live.has_rows(kept)
    if is_mixed:
        _take_kept_rows(config, live, shadow, kept)
    companions = [(live.rejects(), shadow.rejects()), (live.sightings(), shadow.sightings())]
    for old, new in companions:
        if new.exists:
            old.fit(new.columns)

    _replace(live, shadow)
    for old, new in companions:
        if old.has_units:
            old.delete(f"not ({kept})")
        if new.exists:
            _copy(new, old)
    receipts = [*rebuilt, *others]
    if is_mixed or others or is_customised(live.columns):
        held = live.tallies()
        receipts = [replace(receipt, held=held.get(receipt.unit.id, NO_ROWS)) for receipt in receipts]
    live.receipts.remove()
    live.receipts.write(*receipts)


def _of_job(table: LoadedTable, job: str) -> str:
    literal = table.database.literal
    return f"{UNIT} = {literal(job)} or substr({UNIT}, 1, {len(job) + 1}) = {literal(job + '/')}"


def _take_kept_rows(config: TableDestination, live: LoadedTable, shadow: LoadedTable, kept: str) -> None:
    """Copy the rows that meet `kept` into the shadow table, merging them by key if it has one."""
    database = live.database
    counts = ", ".join(f"count({database.quote(name)})" for name in live.columns.names)
    (filled,) = database.fetch(f"select {counts} from {live.sql} where {kept}")
    columns = pa.schema(column for column, count in zip(live.columns, filled, strict=True) if count)
    shadow.fit(columns)
    if not config.key or not shadow.has_rows():
        _copy(live, shadow, kept, columns)
        return
    key = [column.name for column in shadow.fields(config.key)]
    keys = database.temporary("_tidebook_keys", f"select distinct {database.quote_all(key)} from {shadow.sql}")
    live_key = database.quote_all(column.name for column in live.fields(key))
    clashing = f"({live_key}) in (select * from {database.table_sql(keys)})"
    owners = database.fetch(f"select distinct {UNIT} from {live.sql} where ({kept}) and {clashing}")
    if config.write_mode == "history" and any(owner for (owner,) in owners):
        raise Failure(f"Other jobs have versions of the same keys in {live.name}. Drop it, and run them all again.")
    _copy(live, shadow, f"({kept}) and ({clashing}) is not true", columns)
    names = content(shadow.columns).names
    for (owner,) in owners if config.write_mode == "merge" else ():
        shape = f"select {database.quote_all([*names, UNIT])} from {shadow.sql} where 1 = 0"
        new = database.temporary("_tidebook_new", shape)
        theirs = live.of_units([owner]) if owner else f"{UNIT} is null"
        _copy(live, shadow, f"{theirs} and {clashing}", columns, into=new)
        drop_losers(shadow, new, owner or "", shadow.owners(new, key), key, config.newest)
        shadow.upsert(new, key, names)


def _replace(live: LoadedTable, shadow: LoadedTable) -> None:
    """Give the live table the shadow's rows. It is refilled if it can be, which keeps its indexes and grants."""
    database, new = live.database, by_name(shadow.columns)
    lasting = all(
        column.metadata if name not in new else column.type == new[name].type or pa.types.is_null(new[name].type)
        for name, column in by_name(live.columns).items()
    )
    if live.exists and (lasting or not shadow.has_rows()):
        live.fit(shadow.columns)
        live.delete("1 = 1")
        _copy(shadow, live)
        return
    live.receipts.remove()  # First, because MySQL commits here, and they must not outlive their rows.
    database.swap(shadow.name, live.name)
    live.refresh()
    database.index(live.name, [UNIT_COLUMN])


def _copy(
    source: LoadedTable,
    target: LoadedTable,
    condition: str = "1 = 1",
    columns: pa.Schema | None = None,
    into: TableName | None = None,
) -> None:
    """`into` is a temporary table that is shaped like the target, and takes the rows in its place."""
    database = source.database
    names = [column.name for column in columns or source.columns if not pa.types.is_null(column.type)]
    theirs = [column.name for column in target.fields(names)]
    query = f"select {database.quote_all(names)} from {source.sql} where {condition}"
    database.insert_select(into or target.name, theirs, query)
