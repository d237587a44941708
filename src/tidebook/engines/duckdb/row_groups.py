"""DuckDB's threads each write a whole row group at once. Batches of any other size they copy and merge in turn."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

ROW_GROUP = 122_880
_LARGEST_BATCH = 40 * 2**20
"""Each thread holds one outside DuckDB's memory limit, so rows that are wider go in as they come."""


def in_row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        while len(batch) >= (room := ROW_GROUP - sum(map(len, held))):
            held.append(batch[:room])
            batch = batch[room:]
            yield _drain(held)
        held.append(batch)
        if sum(one.get_total_buffer_size() for one in held) > _LARGEST_BATCH:
            yield from held
            held.clear()
    yield from held


def _drain(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join the batches and empty the list, a column at a time, so that the rows are never in memory twice."""
    schema, columns = batches[0].schema, pa.Table.from_batches(batches).columns
    batches.clear()
    pa.default_memory_pool().release_unused()
    joined = pa.record_batch([columns.pop(0).combine_chunks() for _ in schema], schema=schema)
    pa.default_memory_pool().release_unused()
    return joined
