"""A Delta table as a destination. Its columns' true types are kept in a note, since Delta has fewer."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tidebook.config.files import FileDestination
from tidebook.context import ConnectorContext, UnitContext
from tidebook.destinations.files.delta_table import DeltaFolder
from tidebook.destinations.files.folder import Folder, ManifestTransaction, receipts_of
from tidebook.formats.serialization import portable_batch, portable_schema
from tidebook.load.destination import Change, ChangeSet, Transaction
from tidebook.load.schema import SchemaChange, combine_schemas
from tidebook.planning.units import Unit
from tidebook.receipts import DestinationState, Receipt, Tally
from tidebook.rows.staging import conform_batch
from tidebook.rows.tallies import tally, tally_by_unit
from tidebook.rows.types import same_checksum
from tidebook.stores.manifests import FOLDER, Manifest, digest
from tidebook.stores.store import Store

_UNIT = pa.field("_unit", pa.string())


class DeltaWriter(Folder):
    """One Delta table for all the units of a job."""

    def __init__(self, context: ConnectorContext, config: FileDestination, store: Store, folder: str) -> None:
        super().__init__(context, config, store, folder, "delta")
        self.table = DeltaFolder(store, folder)

    @property
    def target(self) -> str:
        return self.table.place

    def own_manifests(self) -> list[Manifest]:
        return self.current(super().own_manifests())

    def read_state(self, context: UnitContext) -> DestinationState:
        writer = self._draft(context.unit.job) if context.rebuild else self
        earlier = writer.current(writer.manifests.overlapping(context.environment, context.unit))
        return DestinationState(tuple(receipts_of(earlier)), writer.schema() or pa.schema([]))

    def columns_before_rebuild(self, context: UnitContext) -> pa.Schema | None:
        return self.schema()

    @contextmanager
    def lock(self, changes: ChangeSet) -> Iterator[Transaction]:
        context = changes[0].context
        writer = self._draft(context.unit.job) if context.rebuild else self
        with writer.lock_paths(FOLDER):
            yield _DeltaTransaction(writer, changes)
        for change in changes:
            self.announce_rejects(change)

    def measure(self) -> Mapping[str, Tally]:
        if not (table := self.table.load()):
            return {}
        batches = self.table.batches(table)
        return tally_by_unit(pa.RecordBatchReader.from_batches(self.table.schema(table), batches))

    def rename(self, environment: str, old: str, new: str) -> None:
        def renamed(batch: pa.RecordBatch) -> pa.RecordBatch:
            units = batch["_unit"]
            units = pc.if_else(_of_jobs(units, [old]), pc.utf8_replace_slice(units, 0, len(old), new), units)
            return batch.set_column(batch.schema.get_field_index("_unit"), _UNIT, units)

        with self.lock_paths(FOLDER):
            if table := self.table.load():
                batches = map(renamed, self.table.batches(table))
                self.table.rewrite(self.table.schema(table), batches, self.context.settings.scratch_dir)
            self.rename_manifests(environment, old, new)

    def begin_rebuild(self, job: str) -> None:
        self.store.delete_folder(self._draft(job).folder)

    def finish_rebuild(self, job: str, keep: Collection[str]) -> None:
        draft = self._draft(job)
        with self.lock_paths(FOLDER):
            manifests, new = self.own_manifests(), draft.own_manifests()
            old = [manifest for manifest in manifests if manifest.job not in keep]
            self.guard_rebuild(old, new)
            schema = combine_schemas(
                self.schema() if len(old) < len(manifests) else None, draft.schema() or pa.schema([])
            )
            for manifest in (*old, *new):
                self.manifests.write(replace(manifest, proof=None, pending=True))
            self.forget_checksums(self.schema(), schema)
            batches = self.table.batches(self.table.load() if len(old) < len(manifests) else None)
            kept = (batch.filter(_of_jobs(batch["_unit"], keep)) for batch in batches)
            draft.forget_checksums(draft.schema(), schema)
            self.rewrite(schema, chain(kept, draft.table.batches(draft.table.load())))
            self.set_schema(schema)
            names, identity = {manifest.name for manifest in new}, self.identity()
            self.discard(manifest for manifest in old if manifest.name not in names)
            for manifest in draft.own_manifests():
                self.copy_rejects(draft, manifest, manifest)
                self.manifests.write(replace(manifest, file_version=identity))
        self.store.delete_folder(draft.folder)

    def rewrite(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        stored = _stored(schema)
        self.table.rewrite(
            stored, (conform_batch(batch, stored) for batch in batches), self.context.settings.scratch_dir
        )

    def forget_checksums(self, known: pa.Schema | None, schema: pa.Schema) -> None:
        """Drop the receipts' checksums if the new types hash differently. Then only counts can be verified."""
        types = {field.name.lower(): field.type for field in schema}
        if not all(same_checksum(field.type, types.get(field.name.lower(), field.type)) for field in known or ()):
            for manifest in self.own_manifests():
                if proof := manifest.proof:
                    self.manifests.write(replace(manifest, proof=replace(proof, held=(proof.held[0], None))))

    def identity(self) -> str | None:
        table = self.table.load()
        return str(table.metadata().id) if table else None

    def current(self, manifests: list[Manifest]) -> list[Manifest]:
        """The manifests that are of this table, and not of an earlier one that was deleted."""
        identity = self.identity() if manifests else None
        return [manifest for manifest in manifests if manifest.pending or manifest.file_version == identity]

    def _draft(self, job: str) -> "DeltaWriter":
        folder = posixpath.join(self.folder, FOLDER, f"rebuild-{digest(job)}")
        return DeltaWriter(self.context, self.config, self.store, folder)


class _DeltaTransaction(ManifestTransaction):
    """All the units' rows go in with one Delta commit."""

    columns: pa.Schema

    def __init__(self, writer: DeltaWriter, changes: ChangeSet) -> None:
        super().__init__(writer, changes)
        self._writer, self.columns = writer, writer.schema() or pa.schema([])
        self._identity: str | None = None

    def overlapping(self, units: Sequence[Unit]) -> tuple[list[Receipt], list[str]]:
        return receipts_of(self._writer.current(self.superseded())), []

    def evolve(self, change: SchemaChange) -> None:
        self._writer.forget_checksums(self.columns, schema := change.apply(self.columns))
        self._writer.set_schema(schema)
        self.columns = schema

    def prepare(self, changes: ChangeSet) -> None:
        """Rewrite the table if a column needs another type. Delta can only add columns as it writes."""
        table, wanted = self._writer.table, {field.name.lower(): field.type for field in _stored(self.columns)}
        loaded = table.load()
        if loaded and any(wanted.get(field.name.lower(), field.type) != field.type for field in table.schema(loaded)):
            self._writer.rewrite(self.columns, table.batches(loaded))

    def plan_files(self, change: Change) -> Sequence[str]:
        change.staged.check()
        return ()

    def write_rows(self) -> None:
        def batches() -> Iterator[pa.RecordBatch]:
            for change in self.inserted:
                yield from self._as_stored(change)
            for change in self.inserted:
                change.context.confirm()

        units = {change.unit.id for change in self.inserted}
        units |= {manifest.unit.id for change in self.inserted for manifest in self.earlier[change]}
        self._writer.table.commit(_stored(self.columns), batches(), units)
        self._identity = self._writer.identity()

    def _as_stored(self, change: Change) -> pa.RecordBatchReader:
        stored = _stored(self.columns)
        batches = (
            portable_batch(batch.append_column(_UNIT, pa.repeat(change.unit.id, batch.num_rows)), stored)
            for batch in change.reader(self.columns)
        )
        return pa.RecordBatchReader.from_batches(stored, batches)

    def count(self, unit: str) -> Tally:
        change = next(change for change in self.inserted if change.unit.id == unit)
        is_as_staged = _stored(self.columns) == change.rows.schema.append(_UNIT)
        return change.rows.tally if is_as_staged else tally(self._as_stored(change))

    def complete(self, change: Change, manifest: Manifest) -> Manifest:
        return replace(manifest, file_version=self._identity)


def _stored(schema: pa.Schema) -> pa.Schema:
    return portable_schema(schema, "us").append(_UNIT)


def _of_jobs(units: pa.Array, jobs: Collection[str]) -> pa.Array:
    return pc.is_in(pc.list_element(pc.split_pattern(units, "/", max_splits=1), 0), pa.array(list(jobs), pa.string()))
