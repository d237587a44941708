"""For results whose types are known only once all their values have been seen."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import pyarrow as pa

_IN_MEMORY = 16 * 2**20


class Spool:
    """Batches, whose schemas may differ, to be read back once."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (closed when it has been read)
        self._sizes: list[int] = []

    def add(self, batch: pa.RecordBatch) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        self._sizes.append(self._file.write(sink.getvalue()))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        with self._file:
            self._file.seek(0)
            for size in self._sizes:
                yield from pa.ipc.open_stream(self._file.read(size))
