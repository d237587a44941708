"""The `python` source: a function that yields records or Arrow batches."""

import pickle
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa

from tidebook.config.python import PythonSource
from tidebook.context import UnitContext
from tidebook.errors import Failure
from tidebook.receipts import DestinationState
from tidebook.rows.batches import Origin, typed_batch
from tidebook.rows.records import python_batch
from tidebook.sources.python.call import call_function
from tidebook.sources.python.child import LENGTH_BYTES
from tidebook.sources.source import Source


class PythonReader(Source[PythonSource]):
    """Runs the function in a child process, and turns what it sends into batches."""

    def read(self, context: UnitContext, state: DestinationState) -> Iterator[pa.RecordBatch]:
        # If staging fails, this generator is abandoned, and the child process must still be stopped.
        chunks = context.cleanup.enter_context(closing(call_function(context, self.config.python, for_records=True)))
        number, complete = 1, False
        for message in _unpickle_messages(chunks):
            if complete := message is None:
                continue
            origin = Origin(self.config.python, number, "record")
            if isinstance(message, list):
                yield python_batch([pickle.loads(record) for record in message], origin)
            else:
                yield typed_batch(message, origin)
            number += len(message)
        if not complete:
            raise Failure(f"`{self.config.python}` exited before it had given all its records. Use `return` to end it.")


def _unpickle_messages(chunks: Iterator[bytes]) -> Iterator[Any]:
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        while len(buffer) >= (end := LENGTH_BYTES + int.from_bytes(buffer[:LENGTH_BYTES])):
            yield pickle.loads(buffer[LENGTH_BYTES:end])
            del buffer[:end]
