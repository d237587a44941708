"""The input and the result of inferring a column's type: `Target` and `Conversion`."""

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
    """What is known about a column before its values are read."""

    name: str
    type: pa.DataType | None = None
    """From `columns`, or else from the destination."""
    declared: bool = False
    zone: str | None = None
    """The zone of times that have none, in a column declared as zoned."""
    is_key: bool = False
    is_secret: bool = False
    note: ColumnNote = NO_NOTE
    former: pa.DataType | None = None
    """The type to use if the values prove none. It comes from the table that a rebuild replaces, or the note."""
    style: TextStyle = PLAIN
    """The source's settings, for strings in JSON and in typed files."""

    @property
    def empty_conversion(self) -> "Conversion":
        """The conversion for a column that has only nulls."""
        kind = self.type if self.declared else pa.null()
        return Conversion(kind, all_null(kind), note=self.note)

    def choose(self, possible: Sequence[str], remembered: str | None) -> str | None:
        """Choose the decimal mark or date order among those that fit the values best. None if it is ambiguous."""
        if remembered and remembered != MIXED and (remembered in possible or not self.declared):
            return remembered
        return possible[0] if len(possible) == 1 else None


class Ambiguity(NamedTuple):
    """Values that cannot be loaded until the user says what they mean."""

    problem: str
    """Completes the sentence "The value …"."""
    patterns: Collection[str]
    """The digit patterns of those values."""
    setting: str | None = None
    """The key under `from` that resolves it. None if the values have lost digits."""
    setting_values: Mapping[str, tuple[str, ...]] = {}
    """The setting's value for each decimal mark or date order that the values allow."""


class Suggestion(NamedTuple):
    """The settings that would give a text column a type."""

    type: pa.DataType
    words: Mapping[str, int] = {}
    """The texts that `nulls` could list, with their counts."""
    misfits: int = 0
    """How many values would be rejected, including those words."""
    ambiguity: Ambiguity | None = None
    remark: str = ""
    """A sentence about what the type would lose."""


class Fallback(NamedTuple):
    """Why a new column that looks typed is loaded as text or JSON."""

    reason: str
    """Completes "because …". `{value}` stands for the first value that `Conversion.find` marks."""
    suggestion: Suggestion | None = None


class Conversion(NamedTuple):
    """How to convert a column's values in one form to a type, and what was learned in choosing it."""

    type: pa.DataType
    read: Step = unchanged
    """Converts the values, and gives null for those that do not fit."""
    to_null: Step = unchanged
    """Runs before `read`, and makes null the values that mean null."""
    misfits: int = 0
    """How many values are known not to fit."""
    is_checked: bool = True
    """False if more values may turn out not to fit when they are converted."""
    note: ColumnNote = NO_NOTE
    """The target's note, with what these values have added."""
    date_formats: Collection[str] = ()
    """The formats that the dates are read with, if their day and month order could have been another."""
    ambiguity: Ambiguity | None = None
    fallback: Fallback | None = None
    find: Step | None = None
    """Marks the values that cause the ambiguity or the fallback."""

    @property
    def fits_all(self) -> bool:
        return self.is_checked and not self.misfits

    def apply(self, values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """Return the converted values, and a mask of those that did not fit, if any."""
        if values.null_count == len(values):
            return pa.nulls(len(values), self.type), None
        values = self.to_null(values)
        typed = self.read(values)
        if typed.null_count == values.null_count:
            return typed, None
        return typed, pc.and_(typed.is_null(), values.is_valid())

    def find_misfits(self, values: pa.Array) -> pa.Array:
        misfits = self.apply(values)[1]
        return pa.nulls(len(values), pa.bool_()) if misfits is None else misfits


def all_null(kind: pa.DataType) -> Step:
    return lambda values: pa.nulls(len(values), kind)
