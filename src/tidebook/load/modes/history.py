"""history: a type 2 dimension, with one row for each stretch of time in which a key's values stayed the same.

Windows commit in any order. If the 2nd brings a new value after the 1st and 3rd agreed, the old value must resume on
the 3rd, which no version records. So a side table lists the windows in which each key was seen, with its labels there.
"""

from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa

from tidebook.config.shaping import OWN_COLUMNS
from tidebook.config.tables import TableName
from tidebook.context import UnitContext
from tidebook.engines.columns import INSTANT, UNIT, VALID_FROM, VALID_TO, content
from tidebook.errors import Failure
from tidebook.load.modes.comparing import (
    Readers,
    comparable,
    decrypting_readers,
    digest_name,
    json_readers,
    with_digests,
)
from tidebook.load.modes.derived import derived_columns
from tidebook.load.modes.sql_write import SqlWrite
from tidebook.load.modes.write import Written
from tidebook.load.sql_table import Table
from tidebook.planning.units import ALWAYS
from tidebook.receipts import NO_ROWS
from tidebook.rows.tallies import adjusted, differs
from tidebook.times import to_datetime

VALIDITY = (pa.field(VALID_FROM, INSTANT), pa.field(VALID_TO, INSTANT))


def sighting_columns(context: UnitContext, table: Table, key: Sequence[str]) -> tuple[list[pa.Field], list[pa.Field]]:
    """The columns of the side table: those that it is searched by, and the labels."""
    indexed = [pa.field(column.name, column.type) for column in (*table.fields(key), VALIDITY[0])]
    return indexed, [pa.field(column.name, column.type) for column in table.fields(_labels(context, table, key))]


def history(write: SqlWrite) -> Written:
    """Each row that differs from its key's version at the unit's time starts a new version."""
    held, table, database = write.inherit(), write.table, write.database
    if not write.rows.count or _is_unchanged_file(write):
        return Written(held, changed=False)
    values, key = content(table.columns), [column.name for column in write.key]
    moment = database.literal(_moment(write))
    new, _ = write.latest_by_key(values.names)
    if write.context.unit.window != ALWAYS:
        _note_sightings(write, new, key, moment)

    changed = _changed_rows(write, new, key, moment)
    if not database.fetch(f"select 1 from {database.table_sql(changed)} limit 1"):
        return Written(held, changed=False)
    affected = database.key_in(changed, key)
    if table.has_rows(f"{affected} and {VALID_FROM} = {moment} and {UNIT} <> {database.literal(write.unit)}"):
        raise Failure(
            "Another unit gave the table other values for the same key at the same time, so neither is the later "
            "version. Add the column that tells them apart to `key`, or give the job a `window`."
        )
    before = table.tallies(affected)
    _rewrite(write, changed, key, moment)
    after = table.tallies(affected)
    write.account(before, after)
    return Written(held and adjusted(held, before.get(write.unit, NO_ROWS), after.get(write.unit, NO_ROWS)))


def _is_unchanged_file(write: SqlWrite) -> bool:
    """Whether the file was only touched. Loaded again, its values would override those of the files after it."""
    context, receipts = write.context, write.state.receipts
    if not (context.load.loads_in_order and receipts) or context.repair:
        return False
    return receipts[0].watermark == write.change.watermark or not differs(receipts[0].pulled, write.tally)


def _moment(write: SqlWrite) -> datetime:
    """When the unit's values begin to hold. The files of one run follow each other by a microsecond."""
    context = write.context
    if context.unit.window != ALWAYS:
        return to_datetime(context.unit.window.start)
    return to_datetime(
        context.as_of + (write.transaction.count_receipts(context.as_of) if context.load.loads_in_order else 0)
    )


def _covers(moment: str) -> str:
    """A condition that a version holds at a moment. A row that no unit loaded has no `_valid_from`."""
    began = f"(t.{VALID_FROM} is null or t.{VALID_FROM} <= {moment})"
    return f"{began} and (t.{VALID_TO} is null or t.{VALID_TO} > {moment})"


def _labels(context: UnitContext, table: Table, key: Sequence[str]) -> list[str]:
    """The columns that say where or when a row was loaded. A change in these alone makes no version."""
    derived = {name for name, column in derived_columns(context).items() if column.is_label}
    names = (OWN_COLUMNS | derived) - {name.lower() for name in key}
    return [name for name in content(table.columns).names if name.lower() in names]


def _compared(write: SqlWrite) -> list[pa.Field]:
    labels = _labels(write.context, write.table, write.config.key)
    return [column for column in content(write.table.columns) if column.name not in labels]


def _readers(write: SqlWrite) -> Readers:
    """How to decode the columns in which one value can be stored as several texts."""
    columns, encrypted = _compared(write), {name.lower() for name in write.context.load.encrypt}
    names = (column.name for column in columns if column.name.lower() in encrypted)
    return {**json_readers(write, columns), **decrypting_readers(write.context.scope.secrets, names)}


def _alike(write: SqlWrite, left: str, right: str, digested: Sequence[str] = ()) -> str:
    """A condition that two rows have the same values. In the `digested` columns, the same digest will do."""
    database, conditions = write.database, []
    for column in _compared(write):
        name = database.quote(column.name)
        same = database.same(left.format(name), right.format(name), column.type)
        if column.name in digested:
            digest = digest_name(digested.index(column.name))
            same = f"({same} or coalesce({left.format(digest)} = {right.format(digest)}, false))"
        conditions.append(same)
    return " and ".join(conditions)


def _in_order(write: SqlWrite) -> str:
    keys = write.database.quote_all(column.name for column in write.key)
    return f"window w as (partition by {keys} order by {VALID_FROM} is not null, {VALID_FROM})"


def _with_repeats(write: SqlWrite, points: TableName) -> str:
    """A query for these rows, each with `_tidebook_repeats`: whether its values are those of its key's row before."""
    database, key, readers = write.database, [column.name for column in write.key], _readers(write)
    rows, keys = database.table_sql(points), database.quote_all(key)
    if readers:  # Digests are slow, so only the keys whose rows differ as text get them.
        differs = " or ".join(f"count(distinct {comparable(database, one)}) > 1" for one in write.table.fields(readers))
        unsure = database.temporary("_tidebook_unsure", f"select {keys} from {rows} group by {keys} having {differs}")
        only = database.key_in(database.prepare_join(unsure, write.key), key)
        rows = database.table_sql(with_digests(database, "_tidebook_digested", f"select * from {rows}", readers, only))
    repeats = f"row_number() over w > 1 and {_alike(write, '{}', 'lag({}) over w', [*readers])}"
    return f"select p.*, ({repeats}) as _tidebook_repeats from {rows} p {_in_order(write)}"


def _changed_rows(write: SqlWrite, new: TableName, key: list[str], moment: str) -> TableName:
    """The incoming rows that differ from their key's version at this moment, or whose key has none."""
    table, database = write.table, write.database
    version = f"select 1 from {table.sql} t where {database.same_key('t', 'n', key)} and {_covers(moment)}"
    alike = _alike(write, "t.{}", "n.{}")
    changed = database.temporary(
        "_tidebook_changed", f"select n.* from {database.table_sql(new)} n where not exists ({version} and {alike})"
    )
    changed = database.prepare_join(changed, write.key)
    if _readers(write):
        names = database.quote_all(column.name for column in _compared(write))
        versions = f"{table.sql} t where {database.key_in(changed, key)} and {_covers(moment)}"
        pairs = database.temporary("_tidebook_pairs", f"select {names}, 0 as {VALID_FROM} from {versions}")
        rows = f"select {names}, 1 from {database.table_sql(changed)} n where exists ({version})"
        database.execute(f"insert into {database.table_sql(pairs)} {rows}")
        respelled = f"select {database.quote_all(key)} from ({_with_repeats(write, pairs)}) r where _tidebook_repeats"
        database.delete_matching(changed, database.temporary("_tidebook_respelled", respelled), key)
    return changed


def _note_sightings(write: SqlWrite, new: TableName, key: list[str], moment: str) -> None:
    database, sightings = write.database, write.table.sightings()
    if others := [unit for unit in write.superseded if unit != write.unit]:
        sightings.relabel(others, write.unit)
    names = database.quote_all([*key, *_labels(write.context, write.table, key), UNIT])
    sightings.delete(f"{sightings.of_units([write.unit])} and {VALID_FROM} = {moment} and {database.key_in(new, key)}")
    database.execute(
        f"insert into {sightings.sql} ({names}, {VALID_FROM}) select {names}, {moment} from {database.table_sql(new)}"
    )


def _rewrite(write: SqlWrite, changed: TableName, key: list[str], moment: str) -> None:
    """List the moments at which the changed keys took a value. Each that differs from the last is a version."""
    table, database = write.table, write.database
    values, keys = content(table.columns), database.quote_all(key)
    names, affected = database.quote_all([*values.names, UNIT]), database.key_in(changed, key)
    others = f"({VALID_FROM} is null or {VALID_FROM} <> {moment})"
    held = f"select {names}, {VALID_FROM} from {table.sql} where {affected} and {others}"
    points = database.temporary("_tidebook_points", held)
    add = f"insert into {database.table_sql(points)}"
    database.execute(f"{add} select {names}, {moment} from {database.table_sql(changed)}")
    if write.context.unit.window != ALWAYS:
        sighted = [*_labels(write.context, table, key), UNIT, VALID_FROM]
        resumed = (f"{'s' if name in sighted else 't'}.{database.quote(name)}" for name in values.names)
        later = (
            f"select {keys}, {database.quote_all(sighted)}, "
            f"row_number() over (partition by {keys} order by {VALID_FROM}, {UNIT}) as _tidebook_place "
            f"from {table.sightings().sql} where {affected} and {VALID_FROM} > {moment}"
        )
        database.execute(
            f"{add} select {', '.join(resumed)}, s.{UNIT}, s.{VALID_FROM} "
            f"from {table.sql} t join ({later}) s on {database.same_key('t', 's', key)} where _tidebook_place = 1 "
            f"and {_covers(moment)} and (t.{VALID_TO} is null or s.{VALID_FROM} < t.{VALID_TO})"
        )
    marked = _with_repeats(write, points)
    database.delete_matching(table.name, changed, key)
    database.insert_select(
        table.name,
        [*values.names, UNIT, VALID_FROM, VALID_TO],
        f"select {names}, {VALID_FROM}, lead({VALID_FROM}) over w from ({marked}) p "
        f"where not _tidebook_repeats {_in_order(write)}",
    )
