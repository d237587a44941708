"""Noticing that the source has renamed a column which the job encrypts or replaces, before it loads in the clear."""

from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tidebook.config.shaping import OWN_COLUMNS, Shaping
from tidebook.errors import Failure
from tidebook.rows.arrays import among, any_of
from tidebook.rows.chunks import Cells, Chunk
from tidebook.rows.column_history import ColumnNote


class RenameGuard:
    """A new column is suspect if no row has a value both there and in a guarded column. Names are in lower case."""

    def __init__(self, job: Shaping, typed: Collection[str], notes: Mapping[str, ColumnNote]) -> None:
        """`typed` are the destination's columns that hold values."""
        noted = {name for name, note in notes.items() if note.had_values}
        derived = {name.lower() for name in job.derive}
        listed = {name.lower() for name in (*job.derive, *job.encrypt, *job.columns, *OWN_COLUMNS)}
        self._is_first_load = not noted and listed.issuperset(typed)
        replaced = job.hashed if self._is_first_load else job.replaced | (derived & noted)
        self._guarded = dict.fromkeys(sorted(replaced), "derive") | {name.lower(): "encrypt" for name in job.encrypt}
        self._made = derived - job.replaced - noted
        self._expected = {*typed, *noted, *listed}
        self._noted = noted
        self._derived = derived
        self._present: set[str] = set()
        self._filled: set[str] = set()
        self._companions: dict[str, set[str]] = {}
        """For each new column with values, as it is spelled, the guarded ones that have a value in the same row."""

    def observe(self, chunk: Chunk) -> None:
        if not self._guarded and not self._derived:
            return
        self._present.update(cells.name.lower() for cells in chunk.columns)
        guarded = [cells for cells in chunk.columns if cells.name.lower() in self._guarded]
        for cells in chunk.columns:
            name = cells.name.lower()
            is_new = name not in self._expected
            if (is_new or name not in self._filled) and any_of(filled := _has_value(cells)):
                self._filled.add(name)
                if is_new:
                    self._companions.setdefault(cells.name, set()).update(
                        other.name.lower() for other in guarded if any_of(pc.and_(filled, _has_value(other)))
                    )

    def noting(self, name: str, note: ColumnNote) -> ColumnNote:
        """With what later units need: a destination does not show which columns were replaced, and CSV shows none."""
        is_needed = bool(self._guarded) or not self._derived.isdisjoint(self._present)
        return replace(note, had_values=True) if name in self._noted or (is_needed and name in self._filled) else note

    def check(self) -> None:
        for name, setting in self._guarded.items():
            # In a first load every column is new, so only a column that is missing altogether shows anything.
            if name in self._made or (self._is_first_load and name in self._present):
                continue
            if new := [new for new, companions in self._companions.items() if name not in companions]:
                state = "is missing" if name not in self._present else "has no value where the new one has"
                raise Failure(
                    f"The column `{name}` in `{setting}` {state}, and `{'`, `'.join(new)}` is new, so it may have been "
                    f"renamed. Add the new name to `{setting}`, or if it holds no secret, declare it in `columns`."
                )


def _has_value(cells: Cells) -> pa.Array:
    values = cells.values
    if values.type != pa.string():
        return values.is_valid()
    blanks = ("", "null", '""') if cells.form == "json" else ("",)
    return pc.and_(values.is_valid(), pc.invert(among(values, blanks)))
