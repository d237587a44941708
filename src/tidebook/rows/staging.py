"""Reads a unit's rows to their end and types them, so that the destination is held only to write them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

import pyarrow as pa

from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import Tally
from tidebook.errors import Failure
from tidebook.rows import rejects as rejected_rows
from tidebook.rows.chunks import Chunk, gather, with_doubles
from tidebook.rows.column_history import ColumnHistory, ColumnNote
from tidebook.rows.kept import Kept
from tidebook.rows.rejects import Rejects
from tidebook.rows.schema_inferrer import SchemaInferrer
from tidebook.rows.shaper import Shaper
from tidebook.rows.spool import Spool
from tidebook.rows.suggestions import AmbiguousLayout, AmbiguousValues, way_to_keep
from tidebook.rows.threads import consume


@dataclass(frozen=True, kw_only=True)
class StagedRows:
    schema: pa.Schema
    count: int
    rejected: int
    failure: str | None
    """Set if more rows were rejected than `tolerate` allows."""
    declared: frozenset[str]
    """The columns whose types come from `columns`."""
    jsonb: frozenset[str]
    """The columns, in lower case, that are `jsonb` in a PostgreSQL source."""
    notes: Mapping[str, ColumnNote]
    """How each of the source's columns was read, by its name in lower case."""
    notices: Mapping[str, str | None]
    """What `status` should say about each of them, if anything."""
    new_notices: list[str]
    """Those notices that the user has not had yet."""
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
    def restore(cls, context: UnitContext, summary: dict[str, Any], rows: Spool, rejects: Spool) -> Self:
        facts = dict(summary)
        return cls(_rows=Kept.of(context, rows, facts["schema"], facts.pop("tally")), _rejects=rejects, **facts)


def stage(
    context: UnitContext,
    batches: Iterable[pa.RecordBatch],
    known: pa.Schema | None,
    precedent: ColumnHistory | None = None,
) -> StagedRows:
    """`known` is the destination's columns. They and `precedent` steer the types of values that come without one.

    With no `precedent`, nothing is remembered either, so the notices are logged at once.
    """
    census, raw = SchemaInferrer(context, known, precedent or ColumnHistory()), Spool(context.scratch)
    unclear: list[Failure] = []
    chunks = gather(with_doubles(_until_unclear(context.stop.between(batches), unclear), context.load))
    consume(chunks, lambda chunk: raw.add(census.observe(chunk).pack()), attrgetter("rows"))
    rejects = Rejects(context.scratch, context.scope.secrets, seal=context.load.hides_values)
    try:
        census.settle(map(Chunk.unpack, raw), rejects.show)
    except AmbiguousValues as error:
        unclear.append(error)
    except Failure:
        if not unclear:  # Else it may only follow from the guess at the layout.
            raise
    if unclear:
        raise _all_that_is_needed(context, unclear, census, raw, rejects)
    for message in census.news() if precedent is None else ():
        context.log.notice(message)

    shaper = Shaper(context, census, rejects)
    is_deferred = raw.is_on_disk and census.is_final

    def shape(batch: pa.RecordBatch) -> pa.RecordBatch:
        shaped = shaper.shape(Chunk.unpack(batch))
        if is_deferred and rejects.count:  # The unit's count and rejects were given out as final.
            raise Failure(f"A value does not fit, so nothing was loaded. {rejects.first[0]}.")
        return shaped

    rows = Kept(context, raw, shape)
    if is_deferred:
        count = census.rows  # The second pass can wait, and run beside the write without a second spool.
    else:
        _store(rows, census)
        count = shaper.count
    advice = "Fix the source, or raise `tolerate`." + (f" {way_to_keep(shaper.outgrown)}" if shaper.outgrown else "")
    return StagedRows(
        schema=pa.schema(census.outline() | shaper.types),
        count=count,
        rejected=rejects.count,
        failure=rejects.failure(context.load.tolerate, count, advice),
        declared=census.declared(),
        jsonb=frozenset(census.jsonb),
        notes=census.notes(),
        notices=census.notices(),
        new_notices=census.news(),
        _rows=rows,
        _rejects=rejects.spool,
    )


def _until_unclear(batches: Iterable[pa.RecordBatch], unclear: list[Failure]) -> Iterator[pa.RecordBatch]:
    try:
        yield from batches
    except AmbiguousLayout as error:
        unclear.append(error)


def _all_that_is_needed(
    context: UnitContext, unclear: list[Failure], census: SchemaInferrer, raw: Spool, rejects: Rejects
) -> Failure:
    """One message about the layout, the types and the rows that cannot be parsed, so that one edit settles them."""
    for chunk in map(Chunk.unpack, raw):
        rejects.add(chunk, {row: reason for row, (_, reason) in chunk.broken().items()})
    broken = rejects.failure(context.load.tolerate, census.rows - rejects.count, "They cannot be parsed:")
    return type(unclear[0])("\n".join(map(str, filter(None, (*unclear, broken)))))


def _store(rows: Kept, census: SchemaInferrer) -> None:
    """An expression may fail because a column that it takes for a number has stayed text."""
    try:
        rows.store()
    except Failure as error:
        if reasons := [column.note.text_notice for column in census.columns.values() if column.fallback]:
            raise Failure("\n".join(map(str, (error, *reasons)))) from error
        raise
