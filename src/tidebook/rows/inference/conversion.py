"""What is known about a column before its values, and what was decided once all of them have been seen."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.rows.batches import PLAIN, TextStyle
from tidebook.rows.column_history import MIXED, NO_NOTE, ColumnNote

Step = Callable[[pa.Array], pa.Array]


def unchanged(values: pa.Array) -> pa.Array:
    return values


class Target(NamedTuple):
    """What is known about a column before its values."""

    name: str
    type: pa.DataType | None = None
    """From `columns`, or else from the destination."""
    declared: bool = False
    zone: str | None = None
    """For times that name none, in a column declared as zoned."""
    is_key: bool = False
    is_secret: bool = False
    note: ColumnNote = NO_NOTE
    former: pa.DataType | None = None
    """The type to keep if the values prove none: that in the table which a rebuild replaces, or that of the note."""
    style: TextStyle = PLAIN
    """The source's settings, for strings in JSON and in typed files."""

    @property
    def empty_plan(self) -> "Plan":
        kind = self.type if self.declared else pa.null()
        return Plan(kind, nothing(kind), note=self.note)

    def choose(self, possible: Sequence[str], remembered: str | None) -> str | None:
        """The decimal mark or date order to read by, given those that fit the values best. None if it is open."""
        if remembered and remembered != MIXED and (remembered in possible or not self.declared):
            return remembered
        return possible[0] if len(possible) == 1 else None


class Question(NamedTuple):
    """Values that cannot be loaded until the user says what they mean."""

    problem: str
    """Completes the sentence "The value …"."""
    shapes: Collection[str]
    setting: str | None = None
    """The key under `from` that settles it. None if the values are damaged."""
    answers: Mapping[str, tuple[str, ...]] = {}
    """The setting's value for each decimal mark or date order that the values allow."""


class Suggestion(NamedTuple):
    """The settings that would give a column a type."""

    type: pa.DataType
    words: Mapping[str, int] = {}
    """The texts that `nulls` could list, with their counts."""
    misfits: int = 0
    """The values that would be rejected, those words included."""
    question: Question | None = None
    remark: str = ""
    """A sentence on what the type would leave out."""


class Fallback(NamedTuple):
    """Why a new column that looks typed is loaded as it is written."""

    reason: str
    """Completes "because …". `{value}` stands for the first value that the plan's `find` finds."""
    suggestion: Suggestion | None = None


class Plan(NamedTuple):
    type: pa.DataType
    read: Step = unchanged
    """Gives null for a value that does not fit."""
    blank: Step = unchanged
    """Comes first, and gives null for a value that means null."""
    misfits: int = 0
    """How many values are known not to fit."""
    is_checked: bool = True
    """False if only reading the values can show whether more of them do not fit."""
    note: ColumnNote = NO_NOTE
    """The target's note, with what these values have added."""
    date_formats: Collection[str] = ()
    """Those that the dates were read by, where their order could have been another."""
    question: Question | None = None
    fallback: Fallback | None = None
    find: Step | None = None
    """Marks the values that the question or the fallback is about."""

    @property
    def takes_all(self) -> bool:
        return self.is_checked and not self.misfits

    def apply(self, values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """The typed values, and which did not fit, if any."""
        if values.null_count == len(values):
            return pa.nulls(len(values), self.type), None
        values = self.blank(values)
        typed = self.read(values)
        if typed.null_count == values.null_count:
            return typed, None
        return typed, pc.and_(typed.is_null(), values.is_valid())

    def find_misfits(self, values: pa.Array) -> pa.Array:
        misfits = self.apply(values)[1]
        return pa.nulls(len(values), pa.bool_()) if misfits is None else misfits


def nothing(kind: pa.DataType) -> Step:
    return lambda values: pa.nulls(len(values), kind)
