"""The folder that holds Spark's tables, and the manifest of each. Reading them needs no Spark.

A table's manifest is `_tidebook/book.json` in its folder, and writing it is what commits a change. Every later release
must read what is stored there, so add fields if need be, and never change what one means.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tidebook.config.tables import TableName
from tidebook.context import ConnectorContext
from tidebook.engines.spark.compute import spark_compute
from tidebook.errors import Failure
from tidebook.receipts import Receipt
from tidebook.stores.local import LocalStore
from tidebook.stores.locate import locate
from tidebook.stores.manifests import FOLDER
from tidebook.stores.store import Store

LAYOUT = 1
MANIFEST_PATH = f"{FOLDER}/book.json"
_NAME = re.compile(r"[\w -]+(\.db)?")


class Warehouse:
    """The `warehouse` folder of a Spark compute."""

    def __init__(self, context: ConnectorContext) -> None:
        config = spark_compute(context)
        assert config
        self.config = config
        self.store, self._root = locate(context, None, config.warehouse.render(context.scope))
        self.label = f"{self.store.describe(self._root)} (Spark)"

    def path(self, *steps: str) -> str:
        return posixpath.join(self._root, *steps)

    def url(self, path: str) -> str:
        return url_of(self.store, path)

    def tables(self) -> Iterator[TableName]:
        for entry in self.store.entries(self._root, _NAME.fullmatch) or ():
            name = posixpath.basename(entry.path)
            if name.endswith(".db"):
                inner = self.store.entries(entry.path, _NAME.fullmatch) or ()
                yield from (TableName(name[:-3], posixpath.basename(table.path)) for table in inner)
            elif entry.is_folder and self.store.stat(f"{entry.path}/{MANIFEST_PATH}"):
                yield TableName("main", name)


def url_of(store: Store, path: str) -> str:
    """The URL by which Spark reaches a path. Without a scheme, a cluster would use its own default file system."""
    return f"file://{Path(store.root, path).resolve()}" if isinstance(store, LocalStore) else store.describe(path)


@dataclass(frozen=True)
class PendingCommit:
    """A commit that may not have reached the table's partitions yet. Applying it twice does no harm."""

    rows: str | None
    """The name of a draft with the whole new content of each partition that it has rows of."""
    emptied: tuple[str | None, ...]
    """The units whose partitions are to be removed."""


@dataclass(frozen=True, kw_only=True)
class TableManifest:
    """A table's columns, format and receipts as of its last commit."""

    layout: int = LAYOUT
    version: str = ""
    """Differs after each commit."""
    format: str = "parquet"
    schema: dict[str, Any] | None = None
    """None if there is no such table."""
    comment: str | None = None
    receipts: tuple[Receipt, ...] = ()
    pending: PendingCommit | None = None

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
