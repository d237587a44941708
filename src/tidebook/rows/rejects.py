"""The rows that cannot be loaded, each with its place and the reason."""

from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
import pyarrow as pa

from tidebook.config.shaping import Allowance
from tidebook.rows.batches import Origin
from tidebook.rows.chunks import Cells, Chunk
from tidebook.rows.inference.scalars import as_text
from tidebook.rows.json_values import encode
from tidebook.rows.spool import Spool
from tidebook.templates import Secrets

SCHEMA = pa.schema({"raw": pa.string(), "file": pa.string(), "line": pa.int64(), "reason": pa.string()})

_SHOWN = 5
_LONGEST_SHOWN = 60


class Rejects:
    def __init__(self, scratch: Callable[[], Path], secrets: Secrets, *, seal: bool) -> None:
        """`seal`: the job hides columns. Any part of a bad row could be one of them, so none is kept in clear."""
        self.count = 0
        self.spool = Spool(scratch)
        self._secrets = secrets
        self._seal = seal
        self.first: list[str] = []

    def add(self, chunk: Chunk, reasons: Mapping[int, str]) -> None:
        if not reasons:
            return
        rows, broken = sorted(reasons), chunk.broken()
        places = [chunk.locate(row) for row in rows]
        raws = [broken[row][0] if row in broken else raw for row, raw in zip(rows, _raws(chunk, rows), strict=True)]
        mask = self._secrets.mask
        columns = [
            [self._secrets.cipher.encrypt(raw, context="reject") if self._seal else mask(raw) for raw in raws],
            [mask(origin.place) or None for origin, _ in places],
            [number for _, number in places],
            [mask(reasons[row]) for row in rows],
        ]
        self.spool.add(pa.record_batch(columns, schema=SCHEMA))
        self.count += len(rows)
        for row, place in zip(rows[: _SHOWN - len(self.first)], places, strict=False):
            self.first.append(f"{describe_place(*place)}: {reasons[row]}")

    def failure(self, tolerate: Allowance, kept: int, advice: str) -> str | None:
        total = kept + self.count
        if tolerate.allows(self.count, total):
            return None
        more = [f"and {self.count - _SHOWN:,} more"] if self.count > _SHOWN else []
        lines = "".join(f"\n  {line}" for line in (*self.first, *more))
        return (
            f"{self.count:,} of {total:,} rows {'was' if self.count == 1 else 'were'} rejected and `tolerate` is "
            f"{tolerate}, so nothing was loaded. {advice}{lines}"
        )

    def show(self, value: str | None) -> str:
        return quoted(value, self._secrets, is_secret=self._seal)


def quoted(value: str | None, secrets: Secrets, *, is_secret: bool) -> str:
    """A value as a message may quote it. Masked before it is cut, since half a secret would not be found."""
    if value is None or is_secret:
        return "the value"
    masked = secrets.mask(value)
    return f"`{masked if len(masked) <= _LONGEST_SHOWN else masked[:_LONGEST_SHOWN] + '…'}`"


def describe_place(origin: Origin, number: int) -> str:
    return ", ".join(filter(None, (origin.place, f"{origin.unit} {number}")))


def _raws(chunk: Chunk, rows: list[int]) -> list[str]:
    """The rows as JSON objects of their cells, as those were before they had types."""
    indices = pa.array(rows, pa.int64())
    columns = {cells.name: _raw_cells(cells._replace(values=cells.values.take(indices))) for cells in chunk.columns}
    return [encode({name: cells[index] for name, cells in columns.items()}).decode() for index in range(len(rows))]


def _raw_cells(cells: Cells) -> list[object]:
    kind = cells.values.type
    if cells.form == "json":
        return [raw and msgspec.Raw(raw) for raw in cells.values.to_pylist()]
    # Python has no nanoseconds, and JSON no NaN.
    spelled = pa.types.is_temporal(kind) or pa.types.is_floating(kind)
    found: list[object] = (as_text(cells.values) if spelled else cells.values).to_pylist()
    return found
