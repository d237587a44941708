"""Rejected rows as they are read back. The API and the web pages import this, so it needs no Arrow."""

from dataclasses import dataclass, field
from typing import Any, ClassVar


@dataclass(frozen=True)
class Rejects:
    """The rejected rows of one unit, and where they are stored."""

    COLUMNS: ClassVar = ("file", "line", "reason", "raw")

    table: str | None = None
    """The table that holds them."""
    file: str | None = None
    """The file that holds them, for a load into files."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Each with the COLUMNS."""
    note: str | None = None
    """Why the rows cannot be shown."""
