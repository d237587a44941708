"""Reads a unit's rows to their end and types them, so that the destination is held only to write them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

import pyarrow as pa

from tidebook.connectors.protocol import Tally
from tidebook.connectors.rows import rejects as rejected_rows
from tidebook.connectors.rows.census import Census
from tidebook.connectors.rows.chunks import Chunk, gather
from tidebook.connectors.rows.kept import Kept
from tidebook.connectors.rows.rejects import Rejects
from tidebook.connectors.rows.shaper import Shaper
from tidebook.connectors.rows.spool import Spool
from tidebook.connectors.rows.threads import consume
from tidebook.task import Task


@dataclass(frozen=True, kw_only=True)
class Staged:
    schema: pa.Schema
    count: int
    rejected: int
    failure: str | None
    """Set if more rows were rejected than `tolerate` allows."""
    declared: frozenset[str]
    """The columns whose types come from `columns`."""
    _rows: Kept = field(repr=False)
    _rejects: Spool = field(repr=False)

    @property
    def tally(self) -> Tally:
        return self._rows.tally(self.schema)

    @property
    def bytes_in_memory(self) -> int:
        """0 unless there are rows, and all of them are there, typed."""
        return self._rows.bytes_in_memory

    def check(self) -> None:
        """Raise now the Failure, if any, that `stream` would raise part of the way."""
        self._rows.store()

    def reader(self) -> pa.RecordBatchReader:
        """The rows in the source's order. Each call starts again."""
        self.check()
        return self.stream()

    def stream(self) -> pa.RecordBatchReader:
        """A quicker `reader`, for a write that can be rolled back: a value that does not fit may yet raise Failure."""
        return pa.RecordBatchReader.from_batches(self.schema, self._rows.read(self.schema))

    def rejects(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(rejected_rows.SCHEMA, iter(self._rejects))

    def summary(self) -> dict[str, Any]:
        """All but the batches, for another process to `restore` once it has spooled them."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")} | {"tally": self.tally}

    @classmethod
    def restore(cls, task: Task, summary: dict[str, Any], rows: Spool, rejects: Spool) -> Self:
        facts = dict(summary)
        return cls(_rows=Kept.of(task, rows, facts["schema"], facts.pop("tally")), _rejects=rejects, **facts)


def stage(task: Task, batches: Iterable[pa.RecordBatch], known: pa.Schema | None) -> Staged:
    """`known` is the destination's columns. They steer the types of values that come without one."""
    census, raw = Census(task, known), Spool(task.scratch)
    chunks = gather(task.stop.between(batches))
    consume(chunks, lambda chunk: raw.add(census.observe(chunk).pack()), attrgetter("rows"))
    census.settle()

    rejects = Rejects(task.scratch, task.scope.secrets, seal=bool(task.job.encrypt))
    shaper = Shaper(task, census, rejects)
    rows = Kept(task, raw, lambda batch: shaper.shape(Chunk.unpack(batch)))
    if raw.is_on_disk and census.is_final:
        count = census.rows  # The second pass can wait, and run beside the write without a second spool.
    else:
        rows.store()
        count = shaper.count
    return Staged(
        schema=pa.schema(census.outline() | shaper.types),
        count=count,
        rejected=rejects.count,
        failure=rejects.failure(task.job.tolerate, count),
        declared=census.declared(),
        _rows=rows,
        _rejects=rejects.spool,
    )
