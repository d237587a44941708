"""A Delta table as a destination. Its columns' true types are kept in a note, since Delta has fewer."""

import posixpath
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tidebook.config.files import FileDestination
from tidebook.connectors.context import ConnectorContext, UnitContext
from tidebook.connectors.receipts import DestinationState, Tally
from tidebook.destinations.files.delta_table import Table
from tidebook.destinations.files.folder import Folder, check_replaceable, conformed, mapped, receipts_of, widened
from tidebook.formats.serialization import portable_batch, portable_schema
from tidebook.rows.staging import StagedRows
from tidebook.rows.tallies import tally, tally_by_unit
from tidebook.rows.types import same_checksum
from tidebook.stores.manifests import FOLDER, Manifest, Proof, digest
from tidebook.stores.store import Store
from tidebook.task import Outcome

_UNIT = pa.field("_unit", pa.string())


class DeltaWriter(Folder):
    def __init__(self, context: ConnectorContext, config: FileDestination, store: Store, folder: str) -> None:
        super().__init__(context, config, store, folder, "delta")
        self._table = Table(store, folder)

    @property
    def target(self) -> str:
        return self._table.place

    def own_manifests(self) -> list[Manifest]:
        return self._current(super().own_manifests())

    def begin(self, context: UnitContext) -> DestinationState:
        writer = self._draft(context.unit.job) if context.rebuild else self
        earlier = writer._current(writer.manifests.overlapping(context.environment, context.unit))
        return DestinationState(tuple(receipts_of(earlier)), writer.schema() or pa.schema([]))

    def columns_before_rebuild(self, context: UnitContext) -> pa.Schema | None:
        return self.schema()

    def commit(self, context: UnitContext, seen: DestinationState, rows: StagedRows, watermark: str | None) -> Outcome:
        writer = self._draft(context.unit.job) if context.rebuild else self
        with writer.lock(FOLDER):
            writer._replace_unit(context, seen, rows, watermark)
        self.announce_rejects(context, rows)
        return Outcome(rows.count, rows.rejected, rows.tally.checksum, watermark)

    def measure(self) -> Mapping[str, Tally]:
        if not (table := self._table.load()):
            return {}
        batches = self._table.batches(table)
        return tally_by_unit(pa.RecordBatchReader.from_batches(self._table.schema(table), batches))

    def rename(self, environment: str, old: str, new: str) -> None:
        def renamed(batch: pa.RecordBatch) -> pa.RecordBatch:
            units = batch["_unit"]
            units = pc.if_else(_of_jobs(units, [old]), pc.utf8_replace_slice(units, 0, len(old), new), units)
            return batch.set_column(batch.schema.get_field_index("_unit"), _UNIT, units)

        with self.lock(FOLDER):
            if table := self._table.load():
                batches = map(renamed, self._table.batches(table))
                self._table.rewrite(self._table.schema(table), batches, self.context.settings.scratch_dir)
            self.rename_manifests(environment, old, new)

    def begin_rebuild(self, job: str) -> None:
        self.store.delete_folder(self._draft(job).folder)

    def finish_rebuild(self, job: str, keep: Collection[str]) -> None:
        draft = self._draft(job)
        with self.lock(FOLDER):
            manifests, new = self.own_manifests(), draft.own_manifests()
            old = [manifest for manifest in manifests if manifest.job not in keep]
            self.guard_rebuild(old, new)
            schema = widened(self.schema() if len(old) < len(manifests) else None, draft.schema() or pa.schema([]))
            for manifest in (*old, *new):
                self.manifests.write(replace(manifest, proof=None, pending=True))
            self._forget_checksums(self.schema(), schema)
            batches = self._table.batches(self._table.load() if len(old) < len(manifests) else None)
            kept = (batch.filter(_of_jobs(batch["_unit"], keep)) for batch in batches)
            draft._forget_checksums(draft.schema(), schema)
            self._rewrite(schema, chain(kept, draft._table.batches(draft._table.load())))
            self.set_schema(schema)
            names, identity = {manifest.name for manifest in new}, self._identity()
            self.discard(manifest for manifest in old if manifest.name not in names)
            for manifest in draft.own_manifests():
                self.copy_rejects(draft, manifest, manifest)
                self.manifests.write(replace(manifest, file_version=identity))
        self.store.delete_folder(draft.folder)

    def _replace_unit(
        self, context: UnitContext, seen: DestinationState, rows: StagedRows, watermark: str | None
    ) -> None:
        earlier = self.manifests.overlapping(context.environment, context.unit)
        check_replaceable(context, seen, self._current(earlier), rows)
        with self.widening(seen):
            schema = self._widen(rows.schema)
        stored = _stored(schema)

        def unit_rows() -> pa.RecordBatchReader:
            def with_unit(batch: pa.RecordBatch) -> pa.RecordBatch:
                units = pa.repeat(context.unit.id, batch.num_rows)
                return portable_batch(conformed(batch, schema).append_column(_UNIT, units), stored)

            return mapped(context, rows, stored, with_unit)

        def confirmed() -> Iterator[pa.RecordBatch]:
            yield from unit_rows()
            context.confirm()

        as_staged = all(stored.field(name).type == kind for name, kind in zip(schema.names, schema.types, strict=True))
        held = rows.tally if as_staged and schema == rows.schema else tally(unit_rows())
        manifest = self.begin_manifest(context, earlier, ())
        self._table.commit(stored, confirmed(), {context.unit.id, *(other.unit.id for other in earlier)})
        self.write_rejects(context, rows)
        proof = Proof.of(seen.next_receipt(context, rows.tally, held, watermark))
        self.end_manifest(context, replace(manifest, proof=proof, file_version=self._identity()), earlier, ())

    def _widen(self, incoming: pa.Schema) -> pa.Schema:
        """Delta can add a column as it writes, but another type takes a rewrite of the table."""
        table, known = self._table.load(), self.schema()
        schema = widened(known, incoming)
        if schema != known:
            self._forget_checksums(known, schema)
            self.set_schema(schema)
        if table:
            wanted = {field.name.lower(): field.type for field in _stored(schema)}
            if any(wanted.get(field.name.lower(), field.type) != field.type for field in self._table.schema(table)):
                self._rewrite(schema, self._table.batches(table))
        return schema

    def _rewrite(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        stored = _stored(schema)
        self._table.rewrite(stored, (conformed(batch, stored) for batch in batches), self.context.settings.scratch_dir)

    def _forget_checksums(self, known: pa.Schema | None, schema: pa.Schema) -> None:
        """If the new types hash differently, only counts can be verified until a unit is loaded again."""
        types = {field.name.lower(): field.type for field in schema}
        if not all(same_checksum(field.type, types.get(field.name.lower(), field.type)) for field in known or ()):
            for manifest in self.own_manifests():
                if proof := manifest.proof:
                    self.manifests.write(replace(manifest, proof=replace(proof, held=(proof.held[0], None))))

    def _identity(self) -> str | None:
        table = self._table.load()
        return str(table.metadata().id) if table else None

    def _current(self, manifests: list[Manifest]) -> list[Manifest]:
        """A table that was deleted and made again does not have the rows of the receipts from before."""
        identity = self._identity() if manifests else None
        return [manifest for manifest in manifests if manifest.pending or manifest.file_version == identity]

    def _draft(self, job: str) -> "DeltaWriter":
        folder = posixpath.join(self.folder, FOLDER, f"rebuild-{digest(job)}")
        return DeltaWriter(self.context, self.config, self.store, folder)


def _stored(schema: pa.Schema) -> pa.Schema:
    return portable_schema(schema, "us").append(_UNIT)


def _of_jobs(units: pa.Array, jobs: Collection[str]) -> pa.Array:
    return pc.is_in(pc.list_element(pc.split_pattern(units, "/", max_splits=1), 0), pa.array(list(jobs), pa.string()))
