"""The rows that a unit keeps. They are shaped as they are read, or once and for all into a spool."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

import pyarrow as pa

from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import Tally
from tidebook.rows.batches import batch_of
from tidebook.rows.inference.columns import convert
from tidebook.rows.spool import Spool
from tidebook.rows.tallies import add, tally, tally_of
from tidebook.rows.threads import passing

Shape = Callable[[pa.RecordBatch], pa.RecordBatch]


class Kept:
    def __init__(self, context: UnitContext, spool: Spool, shape: Shape | None) -> None:
        """`shape` is what remains to be done to each batch of the spool."""
        self._context, self._spool, self._shape = context, spool, shape
        self._tallies: dict[pa.Schema, Tally] = {}
        """Of all the rows, if they have this schema."""

    @classmethod
    def of(cls, context: UnitContext, spool: Spool, schema: pa.Schema, counted: Tally) -> Self:
        kept = cls(context, spool, None)
        kept._tallies[schema] = counted
        return kept

    @property
    def bytes_in_memory(self) -> int:
        return 0 if self._shape else self._spool.bytes_in_memory

    def store(self) -> None:
        if self._shape:
            shaped = Spool(self._context.scratch)
            for batch in self._shaped(self._shape):
                shaped.add(batch)
            self._spool.discard()
            self._spool, self._shape = shaped, None

    def read(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        batches = self._shaped(self._shape) if self._shape else self._context.stop.between(self._spool)
        return _conformed(batches, schema)

    def tally(self, schema: pa.Schema) -> Tally:
        if schema not in self._tallies:
            self.store()
        if schema not in self._tallies:
            self._tallies[schema] = tally(pa.RecordBatchReader.from_batches(schema, self.read(schema)))
        return self._tallies[schema]

    def _shaped(self, shape: Shape) -> Iterator[pa.RecordBatch]:
        """Batches are tallied on the way. Only if their types differ does that take another pass."""
        found: dict[pa.Schema, Tally] = {}

        def count(batch: pa.RecordBatch) -> None:
            if len(found) < 2:
                counted = tally(pa.RecordBatchReader.from_batches(batch.schema, [batch]))
                found[batch.schema] = add(found.get(batch.schema, tally_of(0, 0)), counted)

        yield from passing(filter(len, map(shape, self._context.stop.between(self._spool))), count, len)
        if len(found) == 1:
            self._tallies = found


def _conformed(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if batch.schema == schema:
            yield batch
        else:
            arrays = [
                convert(name, batch[name], kind) if name in batch.schema.names else pa.nulls(batch.num_rows, kind)
                for name, kind in zip(schema.names, schema.types, strict=True)
            ]
            yield batch_of(arrays, schema, batch.num_rows)
