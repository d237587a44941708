"""The checksum that PostgreSQL computes itself, so that rows which never left the server need not be read back.

It is built like the one in rows/tallies.py: a row's hash is made of the names and values of its cells that are not
null, and the checksum is the sum of the rows' hashes. Receipts store it, so any change here needs a new tag.

The hash functions are those of hash partitioning, which PostgreSQL cannot change without breaking `pg_upgrade`. With
`md5` or `sha256`, computing the checksum takes longer than reading the rows back.
"""

from collections.abc import Iterable
from hashlib import blake2b

import pyarrow as pa

from tidebook.config.shaping import OWN_COLUMNS
from tidebook.engines.columns import UNIT
from tidebook.engines.postgres.connecting import settings_sql

TAG = "pg1"

SETTINGS = settings_sql("local", timezone="UTC", lc_monetary="C", jit="off")
"""Fixes how values are written as text. Compiling the expression for a wide table would take longer than running it."""


def tallies_sql(query: str, columns: pa.Schema) -> str:
    """A query for each unit's id, row count and sum of row hashes. `columns` are those of `query`, in order."""
    aliases = [f"c{place}" for place in range(len(columns))]
    unit = aliases[[name.lower() for name in columns.names].index(UNIT)]
    cells = (pair for pair in zip(aliases, columns, strict=True) if pair[1].name.lower() not in OWN_COLUMNS)
    return (
        f'select {unit}::text collate "C", count(*), sum({row_hash(cells)}) '
        f"from ({query}\n) q({', '.join(aliases)}) where {unit} is not null group by 1"
    )


def row_hash(cells: Iterable[tuple[str, pa.Field]]) -> str:
    """The hash of a row, given the expression for each value with its column."""
    hashes = [f"coalesce({_cell_hash(value, column)}, 0)" for value, column in cells]
    # Hashed again, or rows could exchange values with little change in the sum.
    return _text_hash(_xor(hashes or ["0"]), 0)


def _cell_hash(value: str, column: pa.Field) -> str:
    """The hash of a value under its column's name. It is the same in every type that the value can widen to."""
    kind, seed = column.type, int.from_bytes(blake2b(column.name.lower().encode(), digest_size=7).digest())
    if pa.types.is_floating(kind):
        return f"hashfloat8extended({value}::float8, {seed})"
    # The other types go as text. Their own hash functions fold 64 bits into 32, and that of `numeric` drops the sign.
    if pa.types.is_decimal(kind):
        value = f"case when scale({value}) > 0 then rtrim(rtrim({value}::text, '0'), '.') else {value}::text end"
    elif pa.types.is_date(kind):
        value = f"{value}::timestamp"
    elif pa.types.is_timestamp(kind) and kind.tz:
        value = f"{value} at time zone interval '0'"
    elif kind == pa.json_():  # Also arrays that are read as JSON.
        value = f"to_json({value})"
    return _text_hash(value, seed)


def _text_hash(value: str, seed: int) -> str:
    # Under a case-insensitive collation, different texts would have the same hash.
    return f'hashtextextended(({value})::text collate "C", {seed})'


def _xor(hashes: list[str]) -> str:
    """Combine hashes in a balanced tree, since the server limits the depth of an expression."""
    half = len(hashes) // 2
    return f"({_xor(hashes[:half])} # {_xor(hashes[half:])})" if half else hashes[0]
