"""Cells under a header, as CSV, Excel and fixed-width files have them, to a batch."""

from collections.abc import Mapping

import pyarrow as pa

from tidebook.config.model import EMPTY
from tidebook.formats.header import Header, Row
from tidebook.formats.input import Input
from tidebook.rows.batches import Origin, text_batch, with_notices


class Grid:
    def __init__(self, columns: list[pa.Array], lines: pa.Array, notices: Mapping[str, str] = EMPTY) -> None:
        """`notices` are about the rows, by the name of a column."""
        self.columns, self.lines, self._notices = columns, lines, notices

    @classmethod
    def of(cls, rows: list[Row], width: int) -> "Grid":
        """Every row must have `width` cells."""
        columns = zip(*(row.cells for row in rows), strict=True) if rows else [()] * width
        return cls(
            [pa.array(cells, pa.string()) for cells in columns], pa.array([row.line for row in rows], pa.int64())
        )

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Grid":
        return Grid([column[rows] for column in self.columns], self.lines[rows])

    def filter(self, keep: pa.Array) -> "Grid":
        return Grid([column.filter(keep) for column in self.columns], self.lines.filter(keep))

    def cells(self, row: int) -> list[str | None]:
        return [column[row].as_py() for column in self.columns]

    def line(self, row: int) -> int:
        return int(self.lines[row].as_py())

    def batch(
        self, source: Input, header: Header, separator: str | None = None, stored_as_text: frozenset[str] | None = None
    ) -> pa.RecordBatch:
        """A column with no name, which a trailing separator makes, is kept only if it has values."""
        kept = [
            (name, column)
            for name, cell, column in zip(header.names, header.cells, self.columns, strict=True)
            if cell or (column.null_count < len(column) and column.buffers()[-1].size)
        ]
        origin = Origin(source.name, 1, "line", self.lines)
        style = source.style._replace(separator=separator)
        batch = text_batch([name for name, _ in kept], [column for _, column in kept], origin, style, stored_as_text)
        return with_notices(batch, {**self._notices, **header.notices})
