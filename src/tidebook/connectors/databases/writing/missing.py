"""Appending rows of which some were appended before: only those that the unit does not hold yet."""

import re

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.connectors.databases.columns import UNIT, find
from tidebook.connectors.databases.writing.table import moved
from tidebook.connectors.databases.writing.write import Write, Written
from tidebook.connectors.protocol import Tally

_VOLATILE = re.compile(r"\b(now|today|random|uuid\w*|gen_random_uuid)\s*\(|\bcurrent_(date|time)|job_instance_id")


def append_missing(write: Write, held: Tally | None) -> Written:
    table, database, columns = write.table, write.database, write.columns
    if not write.rows.count:
        return Written(held, changed=False)
    tail = write.tail.condition(database, table.columns) if write.tail else "1 = 1"
    before = table.tally(write.unit, tail)
    new, mine = write.hold(columns.names), f"{table.of_units([write.unit])} and {tail}"
    telling = [column for column in columns if _tells_rows_apart(write, column.name)] or list(columns)
    if any(column.name in pa.schema(write.added).names for column in telling):
        _drop_narrower(write, new, mine, telling)
    names = database.quote_all(columns.names)
    alike = ", ".join(database.exact(database.quote(column.name), column.type) for column in telling)
    # Each row that is held cancels one incoming copy of itself, so true duplicates survive.
    both = (
        f"select {names}, 1 as _tidebook_held from {table.sql} where {mine} "
        f"union all select {names}, 0 from {database.table_sql(new)}"
    )
    counted = (
        f"select b.*, row_number() over (partition by {alike} order by _tidebook_held desc) as _tidebook_place, "
        f"sum(_tidebook_held) over (partition by {alike}) as _tidebook_copies from ({both}) b"
    )
    database.execute(
        f"insert into {table.sql} ({names}, {UNIT}) select {names}, {database.literal(write.unit)} "
        f"from ({counted}) c where _tidebook_place > 2 * _tidebook_copies"
    )
    after = table.tally(write.unit, tail)
    return Written(held and moved(held, before, after), changed=after != before)


def _tells_rows_apart(write: Write, column: str) -> bool:
    """Not one that is derived from the time or from chance, or from no column. It may differ in two reads of a row."""
    for name, expression in write.task.job.derive.items():
        if name.lower() == column.lower():
            text = expression.source.lower()
            return any(other.lower() in text for other in write.columns.names) and not _VOLATILE.search(text)
    return True


def _drop_narrower(write: Write, new: TableName, mine: str, telling: list[pa.Field]) -> None:
    """A row that comes again with more columns takes the place of its earlier copy."""
    table, database, added = write.table, write.database, pa.schema(write.added).names
    older = pa.schema(column for column in telling if column.name not in added)
    if (watermark := find(older, getattr(write.task.job.from_, "watermark", None) or "")) is None:
        return
    pairs = ((database.quote(column.name), column.type) for column in older)
    alike = " and ".join(database.same(f"n.{name}", f"{table.sql}.{name}", kind) for name, kind in pairs)
    incoming, name = database.table_sql(database.prepare_join(new, [watermark])), database.quote(watermark.name)
    # Only an equality lets the database find a row's twin without going through them all.
    for near in (f"n.{name} = {table.sql}.{name}", f"n.{name} is null and {table.sql}.{name} is null"):
        table.delete(f"{mine} and exists (select 1 from {incoming} n where {near} and {alike})")
