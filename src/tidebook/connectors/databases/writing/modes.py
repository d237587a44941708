"""The modes that need no key: replace, append and overwrite."""

from collections.abc import Collection, Iterable

from tidebook.config.tables import TableName
from tidebook.connectors.databases.writing.missing import append_missing
from tidebook.connectors.databases.writing.receipts import rank
from tidebook.connectors.databases.writing.table import NOTHING, moved
from tidebook.connectors.databases.writing.write import Write, Written
from tidebook.connectors.protocol import Receipt, Seen, WouldEmpty
from tidebook.connectors.rows import differs
from tidebook.errors import Failure
from tidebook.planning.units import ALWAYS
from tidebook.task import Task


def replace(write: Write) -> Written:
    table = write.table
    if write.returned is None:
        if not write.config.allow_empty:
            write.seen.guard_empty(write.rows.count)
            if write.strays and not write.rows.count:
                refuse_empty()
        if write.seen.receipts or write.strays:
            table.delete(table.of_units(write.superseded))
        write.insert()
        return Written(write.rows.tally if write.is_verbatim else None)

    held, tail = write.inherit(), write.returned.condition(write.database, table.columns)
    before = table.tally(write.unit, tail)
    if write.tail is None:
        _check_all_returned(write, write.returned.column, tail)
    if before.rows and not write.rows.count and not write.config.allow_empty:
        refuse_empty()
    if write.is_verbatim and moved(NOTHING, added=write.rows.tally) == before:
        return Written(held, changed=False)
    table.delete(f"{table.of_units([write.unit])} and {tail}")
    write.insert()
    after = write.rows.tally if write.is_verbatim else table.tally(write.unit, tail)
    return Written(held and moved(held, before, after), changed=after != before)


def _check_all_returned(write: Write, watermark: str, stretch: str) -> None:
    """After an edit the source is read from its start, and the rows that it has lost meanwhile are only here."""
    table, database, (column,) = write.table, write.database, write.table.fields([watermark])
    name, new = database.quote(column.name), database.prepare_join(write.hold(write.columns.names), [column])
    held = f"select distinct {name} from {table.sql} where {table.of_units([write.unit])} and {stretch}"
    if database.fetch(
        f"select 1 from ({held}) t left join {database.table_sql(new)} n on t.{name} = n.{name} "
        f"where t.{name} is not null and n.{name} is null limit 1"
    ):
        raise Failure(
            f"The source was edited, so it was read from the start, and it lacks rows that {table.name} has. "
            "To keep them, undo the edit or copy the table first. To drop them: tidebook run JOB --full"
        )


def append(write: Write) -> Written:
    receipts = write.seen.receipts
    if write.task.repair and receipts and all(not differs(receipt.held, receipt.pulled) for receipt in receipts):
        return replace(write)
    held = write.inherit()
    if write.task.repair and receipts:
        refuse_repair(write.table.name)
    by_watermark = getattr(write.task.job.from_, "watermark", None)
    if (by_watermark and receipts) or write.strays:
        return append_missing(write, held)
    write.insert()
    return Written(moved(held, added=write.rows.tally) if held and write.is_verbatim else None)


def overwrite(write: Write) -> Written:
    table = write.table
    holders = tuple(table.receipts.select("(held_rows > 0 or pulled_rows = 0)"))
    if is_outranked(write.task, table.name, holders, write.superseded):
        return Written(NOTHING)
    if not write.config.allow_empty and not write.rows.count:
        Seen(holders).guard_empty(0)
        if table.has_rows():
            refuse_empty()
    table.delete("1 = 1")
    table.receipts.empty_all()
    write.insert()
    return Written(write.rows.tally if write.is_verbatim else None)


def is_outranked(task: Task, table: TableName, holders: Iterable[Receipt], superseded: Collection[str | None]) -> bool:
    """Whether `overwrite` must leave the rows of a later unit, since a run's units end in any order."""
    if task.unit.window == ALWAYS and task.version is None:  # Those with no window have an order only as files.
        return False
    for other in (holder.unit for holder in holders):
        if other.job == task.unit.job and other.id not in superseded and rank(other.id) > rank(task.unit.id):
            task.log.notice(f"{table} keeps the rows of {other.id}, which is later.")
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
