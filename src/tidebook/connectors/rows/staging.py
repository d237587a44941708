"""Reads a unit's rows to their end and makes them ready, so that the destination is held only to write them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

import pyarrow as pa

from tidebook.connectors.protocol import Tally
from tidebook.connectors.rows import rejects as rejected_rows
from tidebook.connectors.rows.batches import batch_of
from tidebook.connectors.rows.chunks import Chunk, gather
from tidebook.connectors.rows.columns import convert
from tidebook.connectors.rows.rejects import Rejects
from tidebook.connectors.rows.shaper import Shaper
from tidebook.connectors.rows.spool import Spool
from tidebook.connectors.rows.survey import Survey
from tidebook.connectors.rows.tallies import add, tally, tally_of
from tidebook.connectors.rows.threads import consume
from tidebook.task import Task


@dataclass(frozen=True, kw_only=True)
class Staged:
    schema: pa.Schema
    count: int
    tally: Tally
    rejected: int
    failure: str | None
    """Set if more rows were rejected than `tolerate` allows."""
    declared: frozenset[str]
    """The columns whose types come from `columns`."""
    _rows: Spool = field(repr=False)
    _rejects: Spool = field(repr=False)

    def reader(self) -> pa.RecordBatchReader:
        """The rows in the source's order. Each call starts again."""
        return pa.RecordBatchReader.from_batches(self.schema, _conformed(self._rows, self.schema))

    def rejects(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(rejected_rows.SCHEMA, iter(self._rejects))

    def summary(self) -> dict[str, Any]:
        """All but the batches, for another process to `restore` once it has spooled them."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, Spool)}

    @classmethod
    def restore(cls, summary: dict[str, Any], rows: Spool, rejects: Spool) -> Self:
        return cls(**summary, _rows=rows, _rejects=rejects)


def stage(task: Task, batches: Iterable[pa.RecordBatch], known: pa.Schema | None) -> Staged:
    """`known` is the destination's columns. They steer the types of values that come without one."""
    survey, raw = Survey(task, known), Spool(task.scratch)
    consume(gather(_checked(task, batches)), lambda chunk: raw.add(survey.observe(chunk).pack()), attrgetter("rows"))
    survey.settle()

    rejects = Rejects(task.scratch, task.scope.secrets, seal=bool(task.job.encrypt))
    shaper, rows = Shaper(task, survey, rejects), _Kept(task)
    shaped = (shaper.shape(Chunk.unpack(batch)) for batch in _checked(task, raw))
    consume(filter(len, shaped), rows.add, len)
    raw.discard()

    schema, count = pa.schema(survey.outline() | shaper.types), shaper.count
    return Staged(
        schema=schema,
        count=count,
        tally=rows.tally(schema),
        rejected=rejects.count,
        failure=rejects.failure(task.job.tolerate, count),
        declared=survey.declared(),
        _rows=rows.spool,
        _rejects=rejects.spool,
    )


class _Kept:
    """Batches are tallied on their way into the spool. Only if their types differ does it take another pass."""

    def __init__(self, task: Task) -> None:
        self._task, self.spool = task, Spool(task.scratch)
        self._schema: pa.Schema | None = None
        self._tally: Tally | None = tally_of(0, 0)

    def add(self, batch: pa.RecordBatch) -> None:
        self.spool.add(batch)
        if self._tally and (self._schema is None or self._schema == batch.schema):
            self._schema = batch.schema
            self._tally = add(self._tally, tally(pa.RecordBatchReader.from_batches(batch.schema, [batch])))
        else:
            self._tally = None

    def tally(self, schema: pa.Schema) -> Tally:
        if self._tally and self._schema is not None and self._schema == schema:
            return self._tally
        return tally(pa.RecordBatchReader.from_batches(schema, _checked(self._task, _conformed(self.spool, schema))))


def _checked(task: Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        task.stop.check()
        yield batch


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
