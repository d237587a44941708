"""What plain files and Delta tables share as destinations.

A store cannot write rows and receipt in one step. So a commit marks the unit's manifest as pending, writes the rows
and the rejects, removes what they supersede, and then writes the receipt. A pending unit has no receipt as far as the
runner can see, so after a kill it is done again, and each of those steps can be repeated.
"""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from tidebook.config.files import FileDestination
from tidebook.connectors.context import ConnectorContext, UnitContext
from tidebook.connectors.receipts import DestinationState, Receipt, empty_rebuild
from tidebook.errors import Conflict, Failure
from tidebook.formats.write import write_rows
from tidebook.rows.inference.columns import convert
from tidebook.rows.staging import StagedRows
from tidebook.rows.types import widen
from tidebook.stores import gpg
from tidebook.stores.local import LocalStore
from tidebook.stores.manifests import FOLDER, Manifest, Manifests, digest, manifest_name
from tidebook.stores.store import Missing, Store


class Folder:
    def __init__(
        self, context: ConnectorContext, config: FileDestination, store: Store, folder: str, pattern: str
    ) -> None:
        self.context, self.config, self.store, self.folder, self.pattern = context, config, store, folder, pattern
        self.manifests = Manifests(store, folder)
        self.is_quick_to_read = isinstance(store, LocalStore)

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)

    def lock(self, name: str) -> AbstractContextManager[None]:
        return self.context.vault.lock(f"files/{digest(self.store.describe(self.path(name)))}")

    def own_manifests(self) -> list[Manifest]:
        """A folder may hold other files under other patterns, and those are other destinations."""
        by_environment = ("environment",) in self.config.files.names
        return [
            manifest
            for manifest in self.manifests.all()
            if manifest.pattern == self.pattern
            and (not by_environment or manifest.environment == self.context.environment)
        ]

    def receipts(self) -> list[Receipt]:
        manifests = self.own_manifests()
        pending = [manifest for manifest in manifests if manifest.pending]
        return receipts_of(
            manifest for manifest in manifests if not any(_overlap(manifest, other) for other in pending)
        )

    def begin_manifest(self, context: UnitContext, earlier: Sequence[Manifest], files: Iterable[str]) -> Manifest:
        """Mark the unit as pending, with the files that are about to be written."""
        unit = context.unit
        blank = Manifest(
            environment=context.environment, job=unit.job, key=unit.key, window=unit.window, pattern=self.pattern
        )
        manifest = next((manifest for manifest in earlier if manifest.name == blank.name), blank)
        manifest = replace(
            manifest, pattern=self.pattern, pending=True, files=tuple(dict.fromkeys((*manifest.files, *files)))
        )
        self.manifests.write(manifest, context.confirm)
        return manifest

    def end_manifest(
        self, context: UnitContext, manifest: Manifest, earlier: Sequence[Manifest], keep: Sequence[str]
    ) -> None:
        for name in set(manifest.files) - set(keep):
            self.store.delete(self.path(name))
        self.discard([other for other in earlier if other.name != manifest.name], keep)
        self.manifests.write(replace(manifest, pending=False, files=tuple(keep)), context.confirm)

    def discard(self, manifests: Iterable[Manifest], keep: Iterable[str] = ()) -> None:
        kept = set(keep)
        for manifest in manifests:
            for name in {*manifest.files, rejects_name(self.config, manifest.name)} - kept:
                self.store.delete(self.path(name))
            self.manifests.remove(manifest)

    def guard_rebuild(self, old: Iterable[Manifest], new: Iterable[Manifest]) -> None:
        if not self.config.allow_empty and _have_rows(old) and not _have_rows(new):
            raise empty_rebuild(self.store.describe(self.folder))

    def rename_manifests(self, environment: str, old: str, new: str) -> None:
        for manifest in self.own_manifests():
            if (manifest.environment, manifest.job) == (environment, old):
                renamed = replace(manifest, job=new)
                self.copy_rejects(self, manifest, renamed)
                self.manifests.write(renamed)
                self.store.delete(self.path(rejects_name(self.config, manifest.name)))
                self.manifests.remove(manifest)

    def copy_rejects(self, source: "Folder", old: Manifest, new: Manifest) -> None:
        """Give the unit `new` the rejects that `old` has in `source`, in place of its own."""
        target = self.path(rejects_name(self.config, new.name))
        try:
            with self.store.open(source.path(rejects_name(self.config, old.name))) as rejects:
                self.store.commit(rejects, target, f"{target}.tmp", self.context.stop.check)
        except Missing:
            self.store.delete(target)

    def keep_rejects(self, context: UnitContext, rows: StagedRows) -> None:
        self.write_rejects(context, rows)
        self.announce_rejects(context, rows)

    def announce_rejects(self, context: UnitContext, rows: StagedRows) -> None:
        if rows.rejected:
            name = rejects_name(self.config, manifest_name(context.environment, context.unit))
            context.log.notice(f"The rejected rows are in {self.store.describe(self.path(name))}.")

    def write_rejects(self, context: UnitContext, rows: StagedRows) -> None:
        """Also removes those of an earlier attempt, if this one has none."""
        name = rejects_name(self.config, manifest_name(context.environment, context.unit))
        if not rows.rejected:
            self.store.delete(self.path(name))
            return
        with self.written(context, rows.rejects(), "jsonl", name).open("rb") as content:
            self.store.commit(content, self.path(name), self.path(f"{name}.tmp"), context.confirm)

    def written(self, context: UnitContext, reader: pa.RecordBatchReader, format: str, name: str) -> Path:
        """The rows as a local file, encrypted if the destination is."""
        draft = context.scratch() / "output"
        with draft.open("wb") as sink:
            write_rows(reader, sink, format, name, for_spreadsheet=self.config.for_spreadsheet)
        return gpg.encrypt(context, self.config.encrypt, draft, name) if self.config.encrypt else draft

    def column_notes(self, job: str) -> str | None:
        return (self.manifests.note(digest("columns", self.pattern, job)) or b"").decode() or None

    def save_column_notes(self, job: str, notes: str) -> None:
        self.manifests.set_note(digest("columns", self.pattern, job), notes.encode())

    def schema(self, note: str = "schema") -> pa.Schema | None:
        stored = self.manifests.note(digest(note, self.pattern))
        return pa.ipc.read_schema(pa.py_buffer(stored)) if stored else None

    @contextmanager
    def widening(self, seen: DestinationState) -> Iterator[None]:
        """Text is typed with the known columns in mind, so it is staged again if another unit has changed them."""
        try:
            yield
        except Failure as error:
            if (now := self.schema()) is None or now.equals(seen.schema or pa.schema([])):
                raise
            raise Conflict(f"The columns in {self.store.describe(self.folder)} changed meanwhile. {error}") from error

    def set_schema(self, schema: pa.Schema | None, note: str = "schema") -> None:
        self.manifests.set_note(digest(note, self.pattern), None if schema is None else schema.serialize().to_pybytes())


def receipts_of(manifests: Iterable[Manifest]) -> list[Receipt]:
    return [receipt for manifest in manifests if (receipt := manifest.receipt)]


def check_replaceable(
    context: UnitContext, seen: DestinationState, earlier: Iterable[Manifest], rows: StagedRows
) -> None:
    seen.fence(context, receipts_of(earlier))
    if not context.allows_empty:
        seen.guard_empty(rows.count)


def rejects_name(config: FileDestination, manifest: str) -> str:
    return f"{FOLDER}/{manifest}.rejects.jsonl{'.gpg' if config.encrypt else ''}"


def widened(known: pa.Schema | None, incoming: pa.Schema) -> pa.Schema:
    """The known columns and then the new ones, with names matched in any case."""
    merged = {field.name.lower(): field for field in known or ()}
    for field in incoming:
        old = merged.get(field.name.lower(), field)
        merged[field.name.lower()] = pa.field(old.name, widen(old.name, old.type, field.type))
    return pa.schema(merged.values())


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = {name.lower(): column for name, column in zip(batch.schema.names, batch.columns, strict=True)}
    arrays = []
    for field in schema:
        column = columns.get(field.name.lower())
        if column is None or column.null_count == len(column):
            column = pa.nulls(batch.num_rows, field.type)
        arrays.append(column if column.type == field.type else convert(field.name, column, field.type))
    return pa.record_batch(arrays, schema)


def mapped(
    context: UnitContext, rows: StagedRows, schema: pa.Schema, change: Callable[[pa.RecordBatch], pa.RecordBatch]
) -> pa.RecordBatchReader:
    def batches() -> Iterable[pa.RecordBatch]:
        for batch in rows.reader():
            context.stop.check()
            yield change(batch)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _have_rows(manifests: Iterable[Manifest]) -> bool:
    return any(receipt.held.rows for receipt in receipts_of(manifests))


def _overlap(manifest: Manifest, other: Manifest) -> bool:
    same = (manifest.environment, manifest.job, manifest.key) == (other.environment, other.job, other.key)
    return same and manifest.unit.window.overlaps(other.unit.window)
