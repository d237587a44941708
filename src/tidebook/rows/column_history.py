"""What is remembered about columns between loads, so that every unit is read the same way."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import pyarrow as pa

MIXED = "mixed"
"""In a note: the column is declared and has come in several ways, so one unit says nothing about the next."""


class ColumnNote(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a column's text has been read so far. It is stored with the destination, so fields may only be added."""

    decimal: str | None = None
    currency: str | None = None
    date_order: str | None = None
    """What comes first: `day` or `month`."""
    short_years: bool = False
    """Years of two digits were read as 20xx."""
    text_notice: str | None = None
    """Why the column is text though it looks like another type, and how to get that type."""
    had_values: bool = False
    """The source has had values here. Noted only for jobs that encrypt or replace a column."""

    @property
    def implied_type(self) -> pa.DataType:
        """For a destination that keeps no types, such as CSV files, where text would now be spelled another way."""
        if self.currency or self.decimal == ",":
            return pa.decimal128(18, 2 if self.currency else 0)
        return pa.date32() if self.date_order else pa.null()


NO_NOTE = ColumnNote()


def remember(before: str | None, used: str) -> str:
    return used if before in (None, used) else MIXED


class ColumnHistory(NamedTuple):
    """How the destination's columns were read before, by their names in lower case."""

    notes: Mapping[str, ColumnNote] = {}
    former: Mapping[str, pa.DataType] = {}
    """In a rebuild, their types in the table that is being replaced."""
    encrypted_key: str | None = None
    """A value that the destination holds in an encrypted key column."""
