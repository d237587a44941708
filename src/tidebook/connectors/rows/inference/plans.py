"""What was decided for a column, once all its values have been seen."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.connectors.rows.types import type_name, way_out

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

    @property
    def empty_plan(self) -> "Plan":
        kind = self.type if self.declared else pa.null()
        return Plan(kind, nothing(kind))

    @property
    def drift(self) -> str:
        return f"does not fit the column's type, {type_name(self.type)}. {way_out(self.name)}"


class Plan(NamedTuple):
    type: pa.DataType
    read: Step = unchanged
    """Gives null for a value that does not fit."""
    blank: Step = unchanged
    """Comes first, and gives null for a value that means null."""
    advice: str = ""
    """Completes the sentence "The value …" about one that does not fit."""
    doubt: bool = False
    """A value that does not fit is no fault of its row, so it is a failure even in a declared column."""
    remark: str = ""
    """Completes the sentence "The column …" with what the user may not expect."""

    def apply(self, values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """The typed values, and which did not fit, if any."""
        if values.null_count == len(values):
            return pa.nulls(len(values), self.type), None
        values = self.blank(values)
        typed = self.read(values)
        if typed.null_count == values.null_count:
            return typed, None
        return typed, pc.and_(typed.is_null(), values.is_valid())


def nothing(kind: pa.DataType) -> Step:
    return lambda values: pa.nulls(len(values), kind)
