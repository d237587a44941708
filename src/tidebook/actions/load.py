"""A load: rows from a source, committed to a destination as one unit."""

import pyarrow as pa

from tidebook.config.formats import Reading
from tidebook.config.tables import TableSource
from tidebook.connectors.context import MOVED
from tidebook.connectors.receipts import Sink, WouldEmpty
from tidebook.connectors.registry import open_sink, open_source
from tidebook.engines.spark.choice import spark_table
from tidebook.errors import Conflict, Failure
from tidebook.load.column_memory import ColumnMemory
from tidebook.rows.staging import StagedRows, stage
from tidebook.task import Outcome, Task


def run(task: Task) -> Outcome:
    if task.version == MOVED:
        task.log.notice(f"{task.job.name}: {dict(task.unit.key)['file']} has moved, so its old rows are removed.")
    elif spark_table(task, task.job):
        from tidebook.destinations.spark.load import load_in_spark

        if outcome := load_in_spark(task.context()):
            return outcome
    elif isinstance(task.job.from_, TableSource):
        from tidebook.destinations.table.in_place import load_in_place

        if outcome := load_in_place(task.context()):
            return outcome
    return load_into(task, open_sink(task.context(), task.load))


def _check_header_again(task: Task, destination: Sink, staged: StagedRows) -> None:
    """A file of only text may have no header, which the columns that another unit has made meanwhile would show."""
    is_text = all(column.type == pa.string() for column in staged.schema if column.name.lower() in staged.notes)
    schema = (
        destination.begin(task.context()).schema
        if staged.notes and is_text and isinstance(task.job.from_, Reading)
        else None
    )
    if schema and {name.lower() for name in schema.names}.isdisjoint(staged.notes):
        raise Conflict("Another unit has made the destination's columns, and this one has none of them.")


def load_into(task: Task, destination: Sink) -> Outcome:
    context = task.context()
    source = open_source(context, context.load)
    seen = destination.begin(task.context())
    memory = ColumnMemory(context, destination, seen)
    if task.job.calls_python:
        task.resources.rest()
    with memory.staging():
        staged = stage(context, source.read(context, seen), seen.schema, memory.precedent)
    if staged.failure:
        destination.keep_rejects(task.context(), staged)
        raise Failure(staged.failure)
    if staged.count < task.job.min_rows and task.version != MOVED:
        raise Failure(f"The source gave {staged.count:,} rows, and `min_rows` is {task.job.min_rows:,}.")
    if not seen.schema and task.job.keeps_receipts:
        task.follow_first()  # Or a race would decide whose values give the new columns their types.
        _check_header_again(task, destination, staged)
    task.stop.check()
    try:
        return memory.commit(staged, lambda: destination.commit(task.context(), seen, staged, source.watermark))
    except WouldEmpty:
        if not staged.rejected:
            raise
    destination.keep_rejects(task.context(), staged)
    first = next(staged.rejects())["reason"][0]
    raise Failure(f"Every row was rejected, so the rows that were loaded before were kept. The first: {first}")
