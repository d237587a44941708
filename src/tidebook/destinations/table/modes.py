"""The modes that need no key: replace, append and overwrite."""

from collections.abc import Collection, Iterable

from tidebook.config.tables import TableName
from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import DestinationState, Receipt, WouldEmpty
from tidebook.destinations.table.receipts import rank
from tidebook.destinations.table.table import NOTHING, moved
from tidebook.destinations.table.write import Write, Written
from tidebook.errors import Failure
from tidebook.load.modes.incremental import add_new_rows
from tidebook.load.modes.overlap import Overlap
from tidebook.planning.units import ALWAYS
from tidebook.rows.tallies import differs


def replace(write: Write) -> Written:
    table = write.table
    if write.returned is None:
        if not write.context.allows_empty:
            write.seen.guard_empty(write.rows.count)
            if write.strays and not write.rows.count:
                refuse_empty()
        if write.watermark_column and (write.seen.receipts or write.strays):
            _check_all_returned(write, table.of_units(write.superseded))
        if write.seen.receipts or write.strays:
            table.delete(table.of_units(write.superseded))
        write.insert()
        return Written(write.rows.tally if write.is_verbatim else None)

    held, tail = write.inherit(), write.returned.condition(write.database, table.columns)
    before, stretch = table.tally(write.unit, tail), f"{table.of_units([write.unit])} and {tail}"
    if write.is_verbatim and moved(NOTHING, added=write.rows.tally) == before:
        return Written(held, changed=False)
    if write.tail is None:
        _check_all_returned(write, stretch)
    elif write.config.mode is None:
        return add_new_rows(write, held) if write.rows.count else Written(held, changed=False)
    if before.rows and not write.rows.count and not write.config.allow_empty:
        refuse_empty()
    table.delete(stretch)
    write.insert()
    after = write.rows.tally if write.is_verbatim else table.tally(write.unit, tail)
    return Written(held and moved(held, before, after), changed=after != before)


def _check_all_returned(write: Write, stretch: str) -> None:
    """A read from the start replaces the table's rows, which may be the only copy of some that the source has lost."""
    table, database, column = write.table, write.database, write.watermark_column
    if column is None:
        return
    name, new = database.quote(column.name), database.table_sql(write.hold(write.columns.names))
    both = f"select {name} as mark, 1 as held from {table.sql} where {stretch} union all select {name}, -1 from {new}"
    # A row that had no watermark may have one by now, so those count only in the total.
    checks = ("where mark is not null group by mark having sum(held) > 0", "having sum(held) > 0")
    if any(database.fetch(f"select sum(held) from ({both}) b {check} limit 1") for check in checks):
        raise Failure(
            f"The source was read from the start, and it lacks rows that {table.name} has, so nothing was loaded. "
            "To keep them, undo any edit to `from`, or copy the table first. To drop them: tidebook run JOB --full"
        )


def append(write: Write) -> Written:
    receipts = write.seen.receipts
    if write.context.repair and receipts and all(not differs(receipt.held, receipt.pulled) for receipt in receipts):
        return replace(write)
    held = write.inherit()
    if write.context.repair and receipts:
        refuse_repair(write.table.name)
    if not write.rows.count:
        return Written(held, changed=False)
    if (write.watermark_column and receipts) or write.strays:
        return Overlap(write).finish(held)
    write.insert()
    return Written(moved(held, added=write.rows.tally) if held and write.is_verbatim else None)


def overwrite(write: Write) -> Written:
    table = write.table
    holders = tuple(table.receipts.select("(held_rows > 0 or pulled_rows = 0)"))
    if is_outranked(write.context, table.name, holders, write.superseded):
        return Written(NOTHING)
    if not write.config.allow_empty and not write.rows.count:
        DestinationState(holders).guard_empty(0)
        if table.has_rows():
            refuse_empty()
    table.delete("1 = 1")
    table.receipts.empty_all()
    write.insert()
    return Written(write.rows.tally if write.is_verbatim else None)


def is_outranked(
    context: UnitContext, table: TableName, holders: Iterable[Receipt], superseded: Collection[str | None]
) -> bool:
    """Whether `overwrite` must leave the rows of a later unit, since a run's units end in any order."""
    if context.unit.window == ALWAYS and context.version is None:  # Those with no window have an order only as files.
        return False
    for other in (holder.unit for holder in holders):
        if other.job == context.unit.job and other.id not in superseded and rank(other.id) > rank(context.unit.id):
            context.log.notice(f"{table} keeps the rows of {other.id}, which is later.")
            return True
    return False


def refuse_repair(table: TableName) -> None:
    raise Failure(
        f"The unit's rows in {table} were appended by several runs, and the source no longer tells "
        "what each of them read. Restore the table, or start it afresh with `tidebook run --full`."
    )


def refuse_empty() -> None:
    raise WouldEmpty(
        "The source gave no rows where some were loaded before, so those were kept. "
        "If they are really gone, set `allow_empty: true` under `to`."
    )
