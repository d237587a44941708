"""A table: a folder with a partition for each unit, and a manifest.

Spark cannot change files and receipts in one step. So new rows are first written to a draft. Naming the draft in the
manifest commits it, and only then do its rows overwrite the partitions. Whoever finds a draft named there does that.
"""

import hashlib
import io
import posixpath
import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.context import UnitContext
from tidebook.engines.columns import UNIT, UNIT_COLUMN
from tidebook.engines.spark import types
from tidebook.engines.spark.choice import chosen_format
from tidebook.engines.spark.manifest import PATH, Pending, TableManifest
from tidebook.engines.spark.types import literal, quote
from tidebook.engines.spark.work import Work
from tidebook.errors import Failure, Stopped
from tidebook.stores.manifests import FOLDER, Manifests

_NO_UNIT = "__HIVE_DEFAULT_PARTITION__"
_ESCAPED = re.compile(r"""[\x00-\x1f"#%'*/:=?\\\x7f{\[\]^]""")
_LONGEST_FOLDER_NAME = 255


class SparkTable:
    def __init__(self, work: Work, name: TableName) -> None:
        self.work, self._warehouse = work, work.warehouse
        self.name = name = located(name)
        if not fits_folder(name):
            raise Failure(f"On Spark a table is a folder, so `{name}` may have only letters, digits, `_` and `-`.")
        self._folder = self._warehouse.path(*([] if name.schema == "main" else [f"{name.schema}.db"]), name.name)
        self._manifest_path = f"{self._folder}/{PATH}"
        self._is_locked = False
        self.notes = Manifests(self._warehouse.store, self._folder)
        self.manifest = self._read()

    @property
    def exists(self) -> bool:
        return self.manifest.schema is not None

    @property
    def columns(self) -> pa.Schema:
        return types.from_json(self.manifest.schema) if self.manifest.schema else pa.schema([])

    @property
    def format(self) -> str:
        """That of the next commit."""
        return chosen_format(self.work.context) or self.manifest.format

    def beside(self, name: str) -> "SparkTable":
        return SparkTable(self.work, self.name._replace(name=name))

    def _read(self) -> TableManifest:
        if (content := self._warehouse.store.read(self._manifest_path)) is not None:
            return TableManifest.parse(content, self._warehouse.store.describe(self._manifest_path))
        # Looked for again, since a first commit may have come in between.
        if self._warehouse.store.entries(self._folder, lambda name: name[0] not in "._" or "=" in name):
            if self._warehouse.store.stat(self._manifest_path):
                return self._read()
            raise Failure(
                f"{self._warehouse.store.describe(self._folder)} has files and no {PATH}, so it is not "
                "Tidebook's table. Move it away, and load it with `from: {files: …}`."
            )
        return TableManifest()

    # Reading

    def settle(self) -> None:
        """Read the manifest afresh, and wait for a commit that is under way, or finish one that was cut off."""
        self.manifest = self._read()
        if self.manifest.pending:
            with self.locked():
                pass

    def rows(self) -> str:
        """A query for the table as of one commit, which is then that of `manifest`."""
        while True:
            self.settle()
            view = self.work.read(self._folder, with_unit(self.columns), self.manifest.format)
            if self._is_locked or self._read().version == self.manifest.version:
                break
        listed = (f"{'null as ' * pa.types.is_null(column.type)}{quote(column.name)}" for column in self.columns)
        return f"select {', '.join(listed)} from {view}"

    def partitions(self) -> dict[str | None, str]:
        """The folder of each unit. None stands for rows that no unit loaded."""
        found = self._warehouse.store.entries(self._folder, lambda name: name.startswith(f"{UNIT}=")) or ()
        named = ((unquote(posixpath.basename(entry.path).partition("=")[2]), entry.path) for entry in found)
        return {None if unit == _NO_UNIT else unit: path for unit, path in named}

    # Writing

    def new_draft(self) -> str:
        """A path for rows on their way here. It is removed when the work ends, unless the manifest names it."""
        path = f"{self._folder}/{FOLDER}/{draft_prefix(self.work)}{secrets.token_hex(8)}"
        self.work.callback(self._discard, path)
        return path

    def _discard(self, draft: str) -> None:
        pending = self._read().pending
        if not pending or pending.rows != posixpath.basename(draft):
            self._warehouse.store.delete_folder(draft)

    def draft(self, query: str) -> str:
        self.work.write(query, path := self.new_draft())
        return path

    def sweep(self) -> None:
        SparkTable(self.work, self.name).settle()  # A draft that the manifest names is no leftover.
        sweep(self.work, f"{self._folder}/{FOLDER}")

    def remove(self) -> None:
        """Not at once, so only for a table that nobody reads."""
        for folder in (*self.partitions().values(), self._folder):
            self._warehouse.store.delete_folder(folder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self.work.context.vault.lock(f"spark table {self._warehouse.url(self._folder)}"):
            self._is_locked = True
            try:
                self.manifest = self._read()
                self._finish()
                yield
            finally:
                self._is_locked = False

    def publish(
        self,
        columns: pa.Schema | None,
        draft: str | None,
        filled: Collection[str | None],
        replaced: Iterable[str | None],
        **changes: Any,
    ) -> None:
        """Call this under the lock. The draft has rows of the `filled` units, which take the place of `replaced`."""
        for unit in filter(None, filled):
            if len(f"{UNIT}={_ESCAPED.sub('%00', unit)}".encode()) > _LONGEST_FOLDER_NAME:
                raise Failure(f"The unit {unit} is too long to name a folder. Shorten the job's name or its key.")
        pending = Pending(posixpath.basename(draft) if draft and filled else None, tuple({*replaced} - {*filled}))
        schema = None if columns is None else types.to_json(columns)
        self.commit(replace(self.manifest, format=self.format, schema=schema, pending=pending, **changes))
        try:
            self._finish()
        except (Failure, Stopped) as error:
            # It is committed. To fail now would have the unit done again, and `append` would double its rows.
            self.work.context.log.notice(
                f"{self.name} is committed, and its next use will put its files in place. {error}"
            )

    def commit(self, manifest: TableManifest) -> None:
        def confirm() -> None:
            if manifest.pending and isinstance(self.work.context, UnitContext):
                self.work.context.confirm()
            if self._read().version != self.manifest.version:
                raise Failure(f"Another runner changed {self.name} meanwhile. Runners that share it need one ledger.")

        manifest = replace(manifest, version=secrets.token_hex(8))
        self._warehouse.store.commit(
            io.BytesIO(bytes(manifest)), self._manifest_path, f"{self._manifest_path}.tmp", confirm
        )
        self.manifest = manifest

    def _finish(self) -> None:
        if not (pending := self.manifest.pending):
            return
        if pending.rows:
            draft = f"{self._folder}/{FOLDER}/{pending.rows}"
            with self.work.calling() as spark:
                writer = spark.table(self.work.read(draft, with_unit(self.columns))).write.partitionBy(UNIT)
                writer.option("partitionOverwriteMode", "dynamic").save(
                    self._warehouse.url(self._folder), self.manifest.format, "overwrite"
                )
        # Spark overwrites only the partitions that get rows.
        for unit, folder in self.partitions().items() if pending.emptied else ():
            if unit in pending.emptied:
                self._warehouse.store.delete_folder(folder)
        # Listed first: once the manifest is clear, another attempt at the unit may make drafts of its own.
        store, attempt = self._warehouse.store, (pending.rows or "").partition("-")[0]
        spent = store.entries(f"{self._folder}/{FOLDER}", lambda name: name.startswith(f"{attempt}-")) or []
        spent += store.entries(self._folder, lambda name: name.startswith(".spark-staging")) or []
        self.commit(replace(self.manifest, pending=None))
        for entry in spent:
            self._warehouse.store.delete_folder(entry.path)


def located(name: TableName) -> TableName:
    return TableName(name.schema.lower() or "main", name.name.lower())


def fits_folder(name: TableName) -> bool:
    return all(re.fullmatch(r"[\w -]+", part) for part in name)


def with_unit(columns: pa.Schema) -> pa.Schema:
    """Every table is partitioned alike. In one that no load made, `_unit` is null and is not shown."""
    return pa.schema([*(column for column in columns if column.name.lower() != UNIT), UNIT_COLUMN])


def of_units(units: Iterable[str | None]) -> str:
    units = list(units)
    listed = ", ".join(literal(unit) for unit in units if unit)
    among = f"{UNIT} in ({listed})" if listed else "false"
    return f"({among} or {UNIT} is null)" if None in units else among


def draft_prefix(work: Work) -> str:
    context = work.context
    owner = f"{context.environment} {context.unit.id}" if isinstance(context, UnitContext) else ""
    return f"{hashlib.sha256(owner.encode()).hexdigest()[:12]}-"


def sweep(work: Work, folder: str) -> None:
    """Remove what killed attempts at this unit left. Call it before making any draft there."""
    prefix = draft_prefix(work)
    if isinstance(work.context, UnitContext) and (
        left := work.warehouse.store.entries(folder, lambda n: n.startswith(prefix))
    ):
        work.context.confirm()  # So none of them is a later attempt's.
        for entry in left:
            work.warehouse.store.delete_folder(entry.path)
