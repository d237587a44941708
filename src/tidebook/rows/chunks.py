"""A source's batches, gathered into chunks that are big enough to be worth a pass of Arrow's kernels."""

import pickle
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.config.job import Load
from tidebook.errors import Failure
from tidebook.rows.batches import Annotation, Form, Origin, TextStyle, annotation_of, batch_of, form_of
from tidebook.rows.inference.columns import is_too_wide, standardize

_ROWS = 65_536
_PIECES = 1000
_BYTES = 4 * 2**20
_MOST_BYTES = 32 * 2**20


class Cells(NamedTuple):
    name: str
    form: Form
    values: pa.Array


class Segment(NamedTuple):
    """The rows of a chunk that came in one batch."""

    start: int
    stop: int
    skipped: int
    """The rows of that batch which went into earlier chunks."""
    origin: Origin
    annotation: Annotation


@dataclass
class Chunk:
    columns: list[Cells]
    segments: list[Segment]

    @property
    def rows(self) -> int:
        return self.segments[-1].stop

    @property
    def style(self) -> TextStyle:
        return self.segments[0].annotation.style

    def locate(self, row: int) -> tuple[Origin, int]:
        """Where a row came from, and its number there."""
        segment = self.segments[bisect_right(self.segments, row, key=lambda segment: segment.start) - 1]
        return segment.origin, segment.origin.number(row - segment.start + segment.skipped)

    def broken(self) -> dict[int, tuple[str, str]]:
        return {
            row: problem
            for segment in self.segments
            for index, problem in segment.annotation.broken.items()
            if segment.start <= (row := segment.start + index - segment.skipped) < segment.stop
        }

    def pack(self) -> pa.RecordBatch:
        schema = pa.schema([(cells.name, cells.values.type) for cells in self.columns])
        batch = batch_of([cells.values for cells in self.columns], schema, self.rows)
        return batch.replace_schema_metadata(
            {"": pickle.dumps(([cells.form for cells in self.columns], self.segments))}
        )

    @classmethod
    def unpack(cls, batch: pa.RecordBatch) -> Self:
        forms, segments = pickle.loads(batch.schema.metadata[b""])
        return cls(list(map(Cells, batch.schema.names, forms, batch.columns)), segments)


class _Gathering:
    def __init__(self) -> None:
        self.pieces: list[Chunk] = []
        self._kinds: dict[str, tuple[Form, pa.DataType]] = {}
        self._rows = self._bytes = 0

    def takes(self, piece: Chunk) -> bool:
        if not self.pieces:
            return True
        # A column that some pieces lack still takes room in each of their rows.
        full = self._rows >= _ROWS or max(self._bytes, 4 * self._rows * len(self._kinds)) >= _BYTES
        if full or len(self.pieces) >= _PIECES or piece.style != self.pieces[0].style:
            return False
        return all(
            self._kinds.get(name, (form, values.type)) == (form, values.type) for name, form, values in piece.columns
        )

    def add(self, piece: Chunk, size: int) -> None:
        self.pieces.append(piece)
        self._kinds |= {name: (form, values.type) for name, form, values in piece.columns}
        self._rows, self._bytes = self._rows + piece.rows, self._bytes + size


def gather(batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    gathering = _Gathering()
    for piece, size in _pieces(batches):
        if not gathering.takes(piece):
            yield _join(gathering.pieces)
            gathering = _Gathering()
        gathering.add(piece, size)
    if gathering.pieces:
        yield _join(gathering.pieces)


def _pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Chunk, int]]:
    before = 0
    spellings: dict[str, str] = {}
    for batch in batches:
        annotation, size = annotation_of(batch), batch.get_total_buffer_size()
        size = size if size <= _BYTES else batch.nbytes  # A slice shares the buffers of the whole.
        origin = annotation.origin or Origin("", before + 1)
        before += batch.num_rows
        step = max(1, batch.num_rows if size <= _MOST_BYTES else batch.num_rows * _BYTES // size)
        names = [spellings.setdefault(name.lower(), name) for name in batch.schema.names]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise same_column(*(given for given in batch.schema.names if given.lower() == repeated.lower()))
        forms = [form_of(field) for field in batch.schema]
        for start in range(0, batch.num_rows or 1, step):
            rows = min(step, batch.num_rows - start)
            arrays = batch.columns
            if rows < batch.num_rows:
                arrays = [pa.concat_arrays([array.slice(start, rows)]) for array in arrays]
            columns = list(map(_cells, names, forms, arrays))
            yield (
                Chunk(columns, [Segment(0, rows, start, origin, annotation._replace(origin=None))]),
                size * rows // (batch.num_rows or 1),
            )


def same_column(first: str, *others: str) -> Failure:
    if {*others} == {first}:
        return Failure(f"The source has {len(others) + 1} columns named `{first}`. In a query, rename them with `as`.")
    return Failure(
        f"The fields `{first}` and `{'`, `'.join(others)}` cannot be told apart as columns, whose names ignore case. "
        "Rename one in the source. If they are nested, leave their object out of `flatten`."
    )


def _cells(name: str, form: Form, values: pa.Array) -> Cells:
    if is_too_wide(values.type):
        trimmed = pc.replace_substring_regex(values.cast(pa.string()), r"(\.[0-9]*[1-9])0+$|\.0+$|^(0)E.*", r"\1\2")
        return Cells(name, "json", trimmed)
    return Cells(name, form, standardize(values))


def _join(pieces: list[Chunk]) -> Chunk:
    if len(pieces) == 1:
        return pieces[0]
    segments, at = [], 0
    for piece in pieces:
        segments.append(piece.segments[0]._replace(start=at, stop=at + piece.rows))
        at += piece.rows
    named = [{cells.name: cells.values for cells in piece.columns} for piece in pieces]
    columns = []
    for name, form, example in {cells.name: cells for piece in pieces for cells in piece.columns}.values():
        parts = [
            arrays[name] if name in arrays else pa.nulls(piece.rows, example.type)
            for piece, arrays in zip(pieces, named, strict=True)
        ]
        columns.append(Cells(name, form, pa.concat_arrays(parts)))
    return Chunk(columns, segments)


def columns_rounded_to_double(load: Load) -> set[str]:
    """In lower case. Not a key, since two rows could become one."""
    doubles = {name.lower() for name, kind in load.columns.items() if kind.name == "double"}
    return doubles - {name.lower() for name in load.key}


def with_doubles(batches: Iterable[pa.RecordBatch], load: Load) -> Iterator[pa.RecordBatch]:
    names = columns_rounded_to_double(load)
    for batch in batches:
        for place, column in enumerate(batch.schema) if names else ():
            if pa.types.is_decimal(column.type) and column.name.lower() in names:
                doubles = batch.column(place).cast(pa.string()).cast(pa.float64())  # A direct cast may miss by a bit.
                batch = batch.set_column(place, column.with_type(pa.float64()), doubles)
        yield batch
