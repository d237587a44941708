"""Reading files. With no window each file is a unit, and with one a unit is all the files that its glob finds."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tidebook.config.files import FileSource
from tidebook.connectors.protocol import Seen
from tidebook.errors import Failure, Transient
from tidebook.planning.units import ALWAYS
from tidebook.sources.files import arrival
from tidebook.sources.files.keys import stored_path
from tidebook.sources.files.matching import match
from tidebook.sources.files.partitions import partition_values
from tidebook.stores.locate import locate
from tidebook.stores.store import Entry, Missing, Store
from tidebook.task import MOVED, Item, Site, Task

if TYPE_CHECKING:
    import pyarrow as pa


def list_items(site: Site, config: FileSource) -> list[Item]:
    store, pattern = locate(site, config.connection, config.files.render(site.scope))
    files = arrival.without_controls(site, config, match(store, pattern))
    for file in files:
        if (readable := file.path.encode(errors="replace").decode()) != file.path:
            raise Failure(f"The name of {store.describe(readable)} is not UTF-8, so it cannot be recorded. Rename it.")
    reasons = arrival.unready(site, config, store, files)
    return [
        Item(
            (("file", stored_path(file.path, config.files, site.scope.secrets)),),
            arrival.variables(file.path),
            file.version,
            reasons.get(file.path),
        )
        for file in files
    ]


class FileReader:
    def __init__(self, site: Site, config: FileSource) -> None:
        self._config = config
        self.watermark: str | None = None
        self._known: list[str] = []

    def read(self, task: Task, seen: Seen) -> Iterator["pa.RecordBatch"]:
        from tidebook.sources.files.parts import Parts

        config, parts = self._config, Parts()
        store, pattern = locate(task, config.connection, config.files.render(task.scope))
        counts: Counter[str | None] = Counter()
        self._known = seen.schema.names if seen.schema else []
        for file in self.files(task, store, pattern):
            control = arrival.control_path(task, config, file.path)
            counts[control] += 0
            for batch in self._read_unchanged(task, store, file):
                counts[control] += batch.num_rows
                parts.see(batch)
                self._known = self._known or (batch.schema.names if batch.num_rows else [])
                yield batch
        parts.check()
        for control, rows in counts.items():
            if control and config.format != "raw":
                arrival.check_count(store, control, rows)

    def files(self, task: Task, store: Store, pattern: str) -> list[Entry]:
        if task.version == MOVED:
            return []
        if task.unit.window == ALWAYS and "file" in dict(task.unit.key):
            listed = task.scope.values.get("file")
            path = str(listed["path"] if isinstance(listed, dict) else listed)
            if not (file := store.stat(path)):
                raise Missing(store.describe(path))
            if (task.version or "").endswith(file.version):
                return [file]
            files = [file]
        elif not (files := arrival.without_controls(task, self._config, match(store, pattern))):
            raise Missing(f"A file like {store.describe(pattern)}")
        for path, reason in arrival.unready(task, self._config, store, files).items():
            raise Transient(f"{store.describe(path)} cannot be read yet: {reason}. The next run will try again.")
        return files

    def _read_unchanged(self, task: Task, store: Store, file: Entry) -> Iterator["pa.RecordBatch"]:
        """A file that changes under the reader may also look damaged, and then the change is the thing to report."""
        changed = Transient(f"{store.describe(file.path)} changed while it was read, so none of it was loaded.")
        try:
            yield from self._read_file(task, store, file)
            if task.job.loads_in_order:
                self.watermark = json.dumps({"content": store.checksum(file.path)})
            elif task.job.lists_files and (identity := store.identity(file.path)):
                self.watermark = json.dumps({"file": identity})
        except Failure:
            if store.stat(file.path) == file:
                raise
            raise changed from None
        if store.stat(file.path) != file:
            raise changed

    def _read_file(self, task: Task, store: Store, file: Entry) -> Iterator["pa.RecordBatch"]:
        # A run that finds nothing new only lists files, and should not pay for importing Arrow.
        from tidebook.formats import read_rows
        from tidebook.rows import with_file, with_partitions, with_variables
        from tidebook.stores import gpg

        config, name = self._config, store.describe(file.path)
        if not config.decrypt and config.format != "raw" and name.lower().endswith((".gpg", ".pgp", ".asc")):
            raise Failure(f"{name} is encrypted. Add `decrypt` under `from`, with its `passphrase` or private `key`.")
        allow_empty = getattr(task.job.to, "allow_empty", True)
        stored = stored_path(file.path, config.files, task.scope.secrets)
        partitions = {} if config.format == "raw" else partition_values(stored)
        with ExitStack() as opened:
            stream = opened.enter_context(store.open(file.path))
            if config.decrypt:
                stream = opened.enter_context(gpg.decrypt(task, config.decrypt, stream, name, file.size).open("rb"))
            declared = task.job.columns
            for batch in read_rows(
                task, stream, name, config, task.scratch, allow_empty=allow_empty, declared=declared, known=self._known
            ):
                batch = with_partitions(batch, partitions) if partitions else batch
                yield with_file(with_variables(batch, arrival.variables(file.path)), stored)
