"""A watermark with no key, which is right only for a source whose rows are added and perhaps deleted.

Rows that the source has deleted stay. Where the rows show that they are updated too, the load stops and asks for a
key. To see that, it needs a guess at the key: `id`, or the first few columns that tell the table's rows apart.
"""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from itertools import takewhile
from typing import NoReturn

import pyarrow as pa

from tidebook.config.tables import TableSource
from tidebook.connectors.receipts import Tally
from tidebook.destinations.table.write import Write, Written
from tidebook.engines.opening import open_reader
from tidebook.engines.session import Literal
from tidebook.errors import Failure
from tidebook.load.modes.overlap import Overlap
from tidebook.rows.types import is_exact, is_text
from tidebook.sources.table.source import count_rows, is_model

_LONGEST_KEY = 3
_SAMPLE = 10_000
_NAMED_LIKE_A_KEY = re.compile(r"(?i:(^|_)(id|uuid|key))$|[a-z](Id|ID)$")


def add_new_rows(write: Write, held: Tally | None) -> Written:
    """Add the rows that the table lacks. One that changed and kept its watermark, or got its first, is replaced."""
    overlap, database = Overlap(write), write.database
    assert overlap.watermark
    mark, key = database.quote(overlap.watermark.name), _likely_key(write, overlap.watermark)
    is_keyed_by_watermark = key == [overlap.watermark]
    if key and database.fetch(f"{overlap.unpaired(held=True)} limit 1"):
        overlap.pair_updates(key if is_keyed_by_watermark else [*key, overlap.watermark])
        overlap.pair_updates(key, held_where=f"{mark} is null")
    if not key or not _NAMED_LIKE_A_KEY.search(key[0].name):
        _check_not_changed_in_place(write, overlap, mark, key)
    if key and not is_keyed_by_watermark:
        _check_not_raised(write, overlap, key)
    return overlap.finish(held)


def _likely_key(write: Write, watermark: pa.Field) -> list[pa.Field]:
    """Empty if nothing looks like one."""
    job, table, database = write.context.load, write.table, write.database
    shaped = {name.lower() for name in (*job.derive, *job.encrypt)}
    columns = sorted(write.columns, key=lambda column: column.name.lower() != "id")
    if columns[0] == watermark and is_exact(watermark.type):
        columns = [watermark, *columns[1:]]
    else:
        columns.remove(watermark)

    def can_be_key(column: pa.Field) -> bool:
        is_plain = is_exact(column.type) or is_text(column.type) or column.type in (pa.uuid(), pa.date32())
        return is_plain and column.name.lower() not in shaped

    columns = list(takewhile(can_be_key, columns))[:_LONGEST_KEY]
    for key in (columns[: size + 1] for size in range(len(columns))):
        names = database.quote_all(column.name for column in key)
        sample = f"select {names} from {table.sql} where {table.of_units([write.unit])} limit {_SAMPLE}"
        if not database.fetch(f"select 1 from ({sample}) s group by {names} having count(*) > 1 limit 1"):
            return key
    return []


def _check_not_changed_in_place(write: Write, overlap: Overlap, mark: str, key: list[pa.Field]) -> None:
    """A row went and another came with the same watermark, and no key says whether they are one."""
    sides = (f"select distinct {mark} from ({overlap.unpaired(held=held)}) r" for held in (True, False))
    if write.database.fetch(f"select 1 from ({' union all '.join(sides)}) b group by {mark} having count(*) > 1"):
        _ask_for_key(write, "has lost a row and gained another with the same watermark", key)


def _check_not_raised(write: Write, overlap: Overlap, key: list[pa.Field]) -> None:
    """A new row repeats the key of an older one. The source tells whether it has both, and so has no such key."""
    table, database = write.table, write.database
    names, mine = [column.name for column in key], table.of_units([write.unit])
    listed = database.quote_all(names)
    new = database.temporary("_tidebook_keys", f"select {listed} from ({overlap.unpaired(held=False)}) n")
    repeated = (
        f"select {listed} from {table.sql} where {mine} and {database.key_in(database.prepare_join(new, key), names)}"
    )
    for row in database.read(f"{repeated} limit 1", table.columns).read_all().to_pylist():
        values = {name: value if isinstance(value, int) else str(value) for name, value in row.items()}
        if _count_at_source(write, values) < 2:
            shown = ", ".join(f"{name} = {value}" for name, value in values.items())
            _ask_for_key(write, f"has given the row with {shown} a later watermark", key)


def _count_at_source(write: Write, values: Mapping[str, Literal]) -> int:
    context, source = write.context, write.context.load.from_
    assert isinstance(source, TableSource)
    # A second session on the database that is being written could wait for this one.
    with nullcontext(write.database) if is_model(context) else open_reader(context, source.connection) as session:
        return count_rows(session, context, source, values)


def _ask_for_key(write: Write, what: str, key: list[pa.Field]) -> NoReturn:
    example = f", such as `key: [{', '.join(column.name for column in key)}]`," if key else ""
    raise Failure(
        f"The source {what}. With no `key`, {write.table.name} would hold both, so nothing was loaded. "
        f"If rows are updated, add a `key` under `to`{example} and start over: tidebook run JOB --full. "
        "To keep every row and version that the source ever had, as for a queue, set `mode: append`."
    )
