"""`_tidebook/book.json` in a table's folder: its columns and receipts. Writing it is what commits a change.

Every later release must read what is stored here. Add fields if need be; never change what one means.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from tidebook.errors import Failure
from tidebook.receipts import Receipt, Tally
from tidebook.stores.manifests import FOLDER

LAYOUT = 1
PATH = f"{FOLDER}/book.json"


@dataclass(frozen=True)
class Pending:
    """What is committed, and may not be in the table's partitions yet. Doing it twice does no harm."""

    rows: str | None
    """The name of a draft with the whole new content of each partition that it has rows of."""
    emptied: tuple[str | None, ...]
    """The units whose partitions go."""


@dataclass(frozen=True, kw_only=True)
class TableManifest:
    layout: int = LAYOUT
    version: str = ""
    """Differs after each commit."""
    format: str = "parquet"
    schema: dict[str, Any] | None = None
    """None if there is no such table."""
    comment: str | None = None
    receipts: tuple[Receipt, ...] = ()
    pending: Pending | None = None

    @staticmethod
    def parse(content: bytes, place: str) -> "TableManifest":
        try:
            manifest = msgspec.json.decode(content, type=TableManifest)
        except msgspec.DecodeError as error:
            raise Failure(f"{place} is damaged: {error}. Restore it, or delete the table's folder.") from error
        if manifest.layout > LAYOUT:
            raise Failure(f"A newer release of Tidebook wrote {place}. Upgrade Tidebook.")
        return manifest

    def __bytes__(self) -> bytes:
        return msgspec.json.encode(self)


def with_held(receipts: Iterable[Receipt], held: Mapping[str | None, Tally]) -> list[Receipt]:
    return [replace(one, held=held[one.unit.id]) if one.unit.id in held else one for one in receipts]
