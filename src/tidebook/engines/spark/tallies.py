"""Row counts and checksums, computed in Spark. They add and subtract like all others, under a tag of their own."""

import pyarrow as pa

from tidebook.config.shaping import OWN_COLUMNS
from tidebook.engines.columns import UNIT
from tidebook.engines.spark.types import literal, quote
from tidebook.engines.spark.work import Work
from tidebook.receipts import Tally

_TIME = literal("yyyy-MM-dd HH:mm:ss.SSSSSS")
_OPTIONS = (
    f"map('ignoreNullFields', 'true', 'timeZone', 'UTC', 'timestampFormat', {_TIME}, 'timestampNTZFormat', {_TIME})"
)


def checksum_sql(columns: pa.Schema) -> str:
    """JSON ties each value to its name and leaves nulls out, so a new column changes no earlier checksum."""
    names = sorted({name.lower() for name in columns.names} - OWN_COLUMNS)
    row = f"to_json(struct({', '.join(f'{quote(name)} as {quote(name)}' for name in names)}), {_OPTIONS})"
    return f"sum(cast(xxhash64({row if names else 0}) as decimal(38, 0)))"


def tally_of(rows: int, total: int | None) -> Tally:
    return Tally(rows, f"spark1:{int(total or 0) % 2**64:016x}")


def tallies(work: Work, query: str, columns: pa.Schema) -> dict[str | None, Tally]:
    found = work.rows(f"select {UNIT}, count(*), {checksum_sql(columns)} from ({query}) group by 1")
    return {unit: tally_of(rows, total) for unit, rows, total in found}
