"""One file for each unit, under a name of its own."""

import posixpath
import uuid
from collections.abc import Collection, Mapping
from typing import BinaryIO

import pyarrow as pa
from msgspec.structs import replace

from tidebook.config.files import FileDestination
from tidebook.config.formats import format_of
from tidebook.config.shaping import OWN_COLUMNS
from tidebook.connectors.context import ConnectorContext, UnitContext
from tidebook.connectors.receipts import DestinationState, Tally
from tidebook.destinations.files.folder import Folder, check_replaceable, conformed, mapped, receipts_of, widened
from tidebook.errors import Failure
from tidebook.formats.input import stream_of
from tidebook.rows.staging import StagedRows
from tidebook.stores.locate import locate
from tidebook.stores.manifests import FOLDER, Manifest, Proof, digest, manifest_name
from tidebook.stores.store import Missing, Store, checksum_of
from tidebook.task import Outcome

_FORMER = "schema before the rebuild"


class FileWriter(Folder):
    def __init__(
        self, context: ConnectorContext, config: FileDestination, store: Store, folder: str, format: str | None
    ) -> None:
        super().__init__(context, config, store, folder, config.files.source)
        self._format = format

    @property
    def target(self) -> str:
        return self.store.describe(self.folder)

    def begin(self, context: UnitContext) -> DestinationState:
        typed = self._format_for(context, self._name(context)) in ("parquet", "orc")
        earlier = [] if context.rebuild else self.manifests.overlapping(context.environment, context.unit)
        return DestinationState(tuple(receipts_of(earlier)), (self.schema() or pa.schema([])) if typed else None)

    def columns_before_rebuild(self, context: UnitContext) -> pa.Schema | None:
        return self.schema(_FORMER)

    def commit(self, context: UnitContext, seen: DestinationState, rows: StagedRows, watermark: str | None) -> Outcome:
        name = self._name(context)
        format = self._format_for(context, name)
        with self.widening(seen):
            schema = self._schema_for(rows, format)
        draft = self.written(
            context, mapped(context, rows, schema, lambda batch: conformed(batch, schema)), format, name
        )
        temporary = f"{FOLDER}/{manifest_name(context.environment, context.unit)}.{digest(context.token)}.tmp"
        # No reader could open a file with no columns, so a unit that has none gets only a receipt.
        file = name if schema.names else None
        rebuild = self._rebuild_of(context.unit.job) if context.rebuild else None
        with self.lock(name), draft.open("rb") as content:
            held = Tally(rows.count, checksum_of(content) if file else None)
            content.seek(0)
            earlier = self.manifests.overlapping(context.environment, context.unit)
            check_replaceable(context, seen, [] if context.rebuild else earlier, rows)
            if context.rebuild and not self.config.allow_empty:  # Files are replaced now, with no swap to refuse later.
                covered = (one for one in receipts_of(earlier) if context.unit.window.contains(one.unit.window))
                DestinationState(tuple(covered)).guard_empty(rows.count)
            earlier += self._claim(context, name, earlier, rebuild)
            manifest = self.begin_manifest(context, earlier, (name, temporary))
            if file:
                self.store.commit(_stoppable(context, content), self.path(name), self.path(temporary), context.confirm)
            self.keep_rejects(context, rows)
            proof = Proof.of(seen.next_receipt(context, rows.tally, held, watermark))
            version = entry.version if (entry := self.store.stat(self.path(name))) else None
            manifest = replace(manifest, proof=proof, file=file, file_version=version, rebuild=rebuild)
            self.end_manifest(context, manifest, earlier, [name] if file else [])
        return Outcome(rows.count, rows.rejected, rows.tally.checksum, watermark)

    def measure(self) -> Mapping[str, Tally]:
        """Files are compared byte for byte, which needs no key for those that are encrypted."""
        manifests = [manifest for manifest in self.own_manifests() if manifest.proof]
        tallies = self.manifests.each(self._measure, manifests)
        return {manifest.unit.id: tally for manifest, tally in zip(manifests, tallies, strict=True) if tally}

    def rename(self, environment: str, old: str, new: str) -> None:
        self.rename_manifests(environment, old, new)

    def begin_rebuild(self, job: str) -> None:
        self.manifests.set_note(digest("rebuild", job), uuid.uuid4().hex.encode())
        self.set_schema(self.schema() or self.schema(_FORMER), _FORMER)
        self.set_schema(None)

    def finish_rebuild(self, job: str, keep: Collection[str]) -> None:
        rebuild, environment = self._rebuild_of(job), self.context.environment
        replaced = [one for one in self.own_manifests() if one.job not in keep and one.environment == environment]
        old = {one.name: one for one in replaced if one.rebuild != rebuild}
        self.guard_rebuild(old.values(), (one for one in replaced if one.name not in old))
        in_use = (name for one in self.manifests.all() if one.name not in old for name in one.files)
        self.discard(old.values(), keep=in_use)
        self.set_schema(None, _FORMER)
        self.manifests.set_note(digest("rebuild", job), None)

    def _rebuild_of(self, job: str) -> str:
        """The id of the rebuild that is under way, which marks the manifests that it has written."""
        return (self.manifests.note(digest("rebuild", job)) or b"").decode()

    def _name(self, context: UnitContext) -> str:
        """The unit's file, from the destination's folder."""
        _, path = locate(context, self.config.connection, self.config.files.render(context.scope))
        name = path.removeprefix(posixpath.join(self.folder, ""))
        if not name or path == self.folder or FOLDER in name.split("/"):
            raise Failure(f"`files` gives `{path}`, which cannot be the name of a file. Check its template.")
        return name

    def _format_for(self, context: UnitContext, name: str) -> str:
        if getattr(context.load.from_, "format", None) == "raw":
            return "raw"
        format = self.config.format or format_of(name) or self._format
        if format not in ("csv", "tsv", "json", "jsonl", "parquet", "orc"):
            raise Failure(
                f"The name {name} does not tell a format that can be written. "
                "Set `format` under `to`: csv, tsv, json, jsonl, parquet, orc or delta."
            )
        return format

    def _schema_for(self, rows: StagedRows, format: str) -> pa.Schema:
        """Typed files are read together, so each gets the columns and types of those before it."""
        schema = pa.schema(field for field in rows.schema if field.name not in OWN_COLUMNS)
        if format not in ("parquet", "orc"):
            return schema
        if (known := self.schema()) is not None and widened(known, schema) == known:
            return known
        with self.lock(FOLDER):
            self.set_schema(schema := widened(self.schema(), schema))
        return schema

    def _claim(self, context: UnitContext, name: str, earlier: list[Manifest], rebuild: str | None) -> list[Manifest]:
        """Refuse a name that is another's. Returns the manifests of units that a rebuild takes it from."""
        entry = self.store.stat(self.path(name))
        if not entry or any((manifest.file, manifest.file_version) == (name, entry.version) for manifest in earlier):
            return []
        place, own = self.store.describe(self.path(name)), {manifest.name for manifest in earlier}
        others = [manifest for manifest in self.manifests.all() if name in manifest.files and manifest.name not in own]
        if not others and not any(name in manifest.files for manifest in earlier):
            raise Failure(
                f"{place} exists, and this unit did not write it. Move it away, or change `files` under `to`."
            )
        for other in others:
            abandoned = other.job not in context.settings.job_names and not self.config.shared
            outdated = rebuild and other.rebuild != rebuild and (other.job == context.unit.job or abandoned)
            if not outdated or other.environment != context.environment:
                raise Failure(
                    f"{place} is the file of {other.unit.id} in environment `{other.environment}`, and this unit would "
                    "overwrite it. Give each unit its own name, as with ${window.start.format('yyyyMMddHH')}, "
                    "${file.stem} or a key's value."
                )
        return others

    def _measure(self, manifest: Manifest) -> Tally | None:
        rows = manifest.proof.held[0] if manifest.proof else 0
        if not manifest.file:
            return Tally(rows, None)
        try:
            return Tally(rows, self.store.checksum(self.path(manifest.file)))
        except Missing:
            return None


def _stoppable(context: UnitContext, content: BinaryIO) -> BinaryIO:
    def read(size: int) -> bytes:
        context.stop.check()
        return content.read(size)

    return stream_of(read)
