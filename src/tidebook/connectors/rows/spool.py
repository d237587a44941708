"""Batches kept for a later pass: in memory while they are small, and then in a file."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

MEMORY_BYTES = 8 * 2**20


class Spool:
    """Each batch may have a schema of its own."""

    def __init__(self, scratch: Callable[[], Path]) -> None:
        self._scratch = scratch
        self._held: list[pa.RecordBatch] = []
        self._bytes = 0
        self._path: Path | None = None
        self._written = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch)
        self._bytes += batch.get_total_buffer_size() + sum(map(len, (batch.schema.metadata or {}).values()))
        if self._bytes > MEMORY_BYTES:
            self._path = self._path or self._scratch() / "rows.arrows"
            with pa.OSFile(str(self._path), "ab") as file:
                for held in self._held:
                    with pa.ipc.new_stream(file, held.schema) as writer:
                        writer.write_batch(held)
            self._written += len(self._held)
            self._held, self._bytes = [], 0

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if self._path:
            with pa.OSFile(str(self._path)) as file:  # Not mapped, or it would count as the process's memory.
                for _ in range(self._written):
                    yield from pa.ipc.open_stream(file)
        yield from self._held

    def discard(self) -> None:
        if self._path:
            self._path.unlink()
            pa.default_memory_pool().release_unused()  # Or it would add to what the destination takes next.
        self._path, self._held, self._bytes, self._written = None, [], 0, 0
