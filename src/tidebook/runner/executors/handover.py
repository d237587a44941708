"""Rows that a worker has read and staged, on their way to a destination that only the runner can reach."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar, cast

import pyarrow as pa

from tidebook.connectors.protocol import Seen
from tidebook.connectors.registry import open_destination
from tidebook.rows import Staged
from tidebook.rows.spool import Spool
from tidebook.runner.executors.remote import Runner
from tidebook.task import Outcome, Task

T = TypeVar("T")

_PIECE_BYTES = 4 * 2**20


class Sender:
    """The worker's destination. Each piece waits for the one before, so none pile up in the scheduler."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @cached_property
    def target(self) -> str:
        return cast(str, self._runner.call("destination.target"))

    def column_notes(self, job: str) -> str | None:
        return cast(str | None, self._runner.call("destination.column_notes", job))

    def save_column_notes(self, job: str, notes: str) -> None:
        self._runner.call("destination.save_column_notes", job, notes)

    def columns_before_rebuild(self, task: Task) -> pa.Schema | None:
        return self._runner.call("destination.columns_before_rebuild")

    def begin(self, task: Task) -> Seen:
        return cast(Seen, self._runner.call("destination.begin"))

    def commit(self, task: Task, seen: Seen, rows: Staged, watermark: str | None) -> Outcome:
        self._send(task, "rows", rows.reader())
        self._send(task, "rejects", rows.rejects())
        return cast(Outcome, self._runner.call("commit", seen, rows.summary(), watermark))

    def keep_rejects(self, task: Task, rows: Staged) -> None:
        self._send(task, "rejects", rows.rejects())
        self._runner.call("destination.keep_rejects", rows.summary())

    def _send(self, task: Task, spool: str, batches: pa.RecordBatchReader) -> None:
        for piece in (piece for batch in batches for piece in _pieces(batch)):
            task.stop.check()
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, piece.schema) as writer:
                writer.write_batch(piece)
            self._runner.call("destination.add", spool, sink.getvalue().to_pybytes())


def _pieces(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if len(batch) > 1 and batch.nbytes > _PIECE_BYTES:
        yield from _pieces(batch.slice(0, len(batch) // 2))
        yield from _pieces(batch.slice(len(batch) // 2))
    else:
        yield batch


class Receiver:
    """The runner's end. It holds the destination only once all the rows have come."""

    def __init__(self, task: Task) -> None:
        self._task, self._destination = task, open_destination(task, task.job)
        self._spools = {"rows": Spool(task.scratch), "rejects": Spool(task.scratch)}

    def target(self) -> str:
        return self._destination.target

    def begin(self) -> Seen:
        return self._resting(self._destination.begin(self._task))

    def column_notes(self, job: str) -> str | None:
        return self._resting(self._destination.column_notes(job))

    def columns_before_rebuild(self) -> pa.Schema | None:
        return self._resting(self._destination.columns_before_rebuild(self._task))

    def save_column_notes(self, job: str, notes: str) -> None:
        self._destination.save_column_notes(job, notes)

    def _resting(self, found: T) -> T:
        """After a look at the destination, which the user's function may want to open itself."""
        if self._task.job.calls_python:
            self._task.resources.rest()
        return found

    def add(self, spool: str, piece: bytes) -> None:
        self._spools[spool].add(pa.ipc.open_stream(piece).read_next_batch())

    def commit(self, seen: Seen, summary: dict[str, Any], watermark: str | None) -> Outcome:
        return self._destination.commit(self._task, seen, self._staged(summary), watermark)

    def keep_rejects(self, summary: dict[str, Any]) -> None:
        self._destination.keep_rejects(self._task, self._staged(summary))

    def _staged(self, summary: dict[str, Any]) -> Staged:
        return Staged.restore(self._task, summary, **self._spools)
