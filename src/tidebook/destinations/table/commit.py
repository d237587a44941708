"""The one transaction that puts a unit in a table: fence, schema, rows, rejects and receipt."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa

from tidebook.config.connectors import Mode
from tidebook.config.tables import TableDestination
from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import DestinationState, Receipt
from tidebook.destinations.table import modes
from tidebook.destinations.table.drift import Drift, announce, drift, evolve
from tidebook.destinations.table.incoming import Incoming
from tidebook.destinations.table.markers import decide
from tidebook.destinations.table.rejects import prepare_rejects, write_rejects
from tidebook.destinations.table.table import Table
from tidebook.destinations.table.write import Write, Written
from tidebook.engines.columns import ANY_NUMBER, UNIT, by_name, find
from tidebook.errors import Conflict, Failure
from tidebook.load.modes.history import VALIDITY, history, prepare_sightings
from tidebook.load.modes.merge import check_key, merge
from tidebook.planning.units import ALWAYS
from tidebook.rows.staging import StagedRows
from tidebook.rows.types import same_checksum
from tidebook.sources.table.watermark import covered_by, returned_of, starts_afresh
from tidebook.task import Outcome

_MODES: dict[Mode, Callable[[Write], Written]] = {
    "replace": modes.replace,
    "append": modes.append,
    "overwrite": modes.overwrite,
    "merge": merge,
    "history": history,
}


def write_unit(
    context: UnitContext,
    config: TableDestination,
    table: Table,
    seen: DestinationState,
    rows: Incoming,
    watermark: str | None,
    staged: StagedRows | None = None,
) -> Outcome:
    """Call this in a transaction that locks the table."""
    current, strays = _earlier_units(context, table)
    seen.fence(context, current)
    _check_names(config, rows)
    if rows.count:
        check_key(context, config, rows.schema)
    # A table of one unit has no use for an index on it, which would take a fifth of the load's time.
    joins_others = table.exists and not (current or strays)
    indexes = [[UNIT]] if (not table.has_units if table.database.commits_at_ddl else joins_others) else []
    indexes += [list(config.key)] if config.key and rows.count else []
    _evolve(context, config, table, seen, rows)
    if table.database.commits_at_ddl:
        _index(table, indexes)
    rejects = table.rejects()
    prepare_rejects(rejects, staged)

    tail = covered_by(context, seen, watermark)
    write = Write(
        context=context,
        config=config,
        table=table,
        rows=rows,
        seen=seen,
        strays=strays,
        tail=tail,
        returned=returned_of(context, seen, watermark),
        watermark=watermark,
    )
    written = _MODES[config.write_mode](write)
    if starts_afresh(context, seen):
        context.log.notice(f"{context.unit.job}: its source was edited, so it was read from the start.")
    adding = tail is not None or (config.write_mode == "append" and bool(current))
    write_rejects(rejects, write.unit, write.superseded, staged, adding=adding)

    if not table.database.commits_at_ddl:
        _index(table, indexes)  # Building one is far quicker than keeping it up during a first load.

    is_news = written.changed or tail is None
    pulled = rows.tally if is_news else current[-1].pulled
    if current or strays:
        table.receipts.remove(write.superseded)
    table.receipts.write(seen.next_receipt(context, pulled, written.held or table.tally(write.unit), watermark))
    return Outcome(rows.count if is_news else 0, staged.rejected if staged else 0, pulled.checksum, watermark)


def are_all_new(table: Table, contexts: Sequence[UnitContext]) -> bool:
    """Whether the table is sure to hold nothing that these units would supersede."""
    return (
        table.has_units and _is_covered(contexts[0], table) and not table.receipts.overlap_any(t.unit for t in contexts)
    )


def _earlier_units(context: UnitContext, table: Table) -> tuple[list[Receipt], list[str]]:
    if not table.has_units:
        table.receipts.remove()
        table.database.drop(table.sightings().name)
        return [], []
    receipts, strays = table.receipts.overlapping(context.unit)
    if not receipts and not strays:
        strays = _unlisted_strays(context, table)
    for receipt in receipts:
        if receipt.environment != context.environment and receipt.unit.id == context.unit.id:
            raise Failure(
                f"Environment `{receipt.environment}` loaded this unit into {table.name}. "
                "Give each environment its own connection or table."
            )
    return [receipt for receipt in receipts if receipt.environment == context.environment], strays


def _is_covered(context: UnitContext, table: Table) -> bool:
    """Rows outlive their receipts only by someone's hand. With no index, one look for any serves the whole run."""
    name = ("covered", table.database.label, table.name)
    return not table.database.has_indexes and context.resources.get(name, table.receipts.cover_table)


def _unlisted_strays(context: UnitContext, table: Table) -> list[str]:
    receipts = table.receipts
    if _is_covered(context, table):
        return []
    if receipts.are_none():
        receipts.note_strays()
        return receipts.overlapping(context.unit)[1]
    return [context.unit.id] if table.has_rows(table.of_units([context.unit.id])) else []


def _check_names(config: TableDestination, rows: Incoming) -> None:
    for column in VALIDITY if config.write_mode == "history" else ():
        if find(rows.schema, column.name):
            raise Failure(f"The rows have a column `{column.name}`, which `history` sets itself. Leave it out.")


def _evolve(
    context: UnitContext, config: TableDestination, table: Table, seen: DestinationState, rows: Incoming
) -> None:
    is_history = config.write_mode == "history"
    decide(table, rows.schema)
    change = _drift(table, seen, pa.schema([*rows.schema, *(VALIDITY if is_history else ())]))
    if rows.count and table.exists:
        announce(context, table, rows.schema)
    evolve(table, change)
    if is_history and rows.count and context.unit.window != ALWAYS:
        prepare_sightings(context, table, config.key)


def _index(table: Table, indexes: list[list[str]]) -> None:
    for names in indexes:
        table.database.index(table.name, table.fields(names))


def _drift(table: Table, seen: DestinationState, incoming: pa.Schema) -> Drift:
    """Text is typed with the table's columns in mind, so it is staged again if another unit has changed them."""
    before, now = by_name(seen.schema), by_name(table.columns)
    altered = [
        (column.type, now[name].type)
        for name, column in by_name(incoming).items()
        if name in now and pa.null() not in (column.type, now[name].type) and now[name].type != ANY_NUMBER
        if table.database.stored(column.type) != now[name].type
        if seen.schema is not None and (name not in before or before[name].type != now[name].type)
    ]
    if not altered:
        return drift(table, incoming)
    if all(same_checksum(given, kind) for given, kind in altered):
        with suppress(Failure):
            return drift(table, incoming)
    raise Conflict(f"The columns of {table.name} changed while the unit was read.")
