"""A Delta table whose rows carry `_unit`. Each change is one Delta commit."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from tidebook.errors import Failure, TidebookError, Transient, needs_extra
from tidebook.sql.lexer import STANDARD
from tidebook.stores.local import LocalStore
from tidebook.stores.objects import Bucket
from tidebook.stores.store import Store

with needs_extra("delta", "Delta Lake"):
    from deltalake import DeltaTable, write_deltalake
    from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError


class DeltaFolder:
    """The folder of a Delta table, which may not exist yet, as the deltalake library reads and writes it."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder, self.place = store, folder, store.describe(folder)
        if isinstance(store, LocalStore):
            self._address = (store.root / folder).absolute().as_uri()
        elif isinstance(store, Bucket):
            self._address = self.place
        else:
            raise Failure(f"{self.place} cannot hold a Delta table. Use a local folder or an object store.")

    def load(self) -> DeltaTable | None:
        if self._store.entries(f"{self._folder or '.'}/_delta_log".removeprefix("./"), lambda _: False) is None:
            return None
        with self._errors():
            try:
                table = DeltaTable(self._address, storage_options=self._options())
            except TableNotFoundError:
                return None
        if "_unit" not in self.schema(table).names:
            raise Failure(f"{self.place} is a Delta table that Tidebook did not make. Choose another folder.")
        return table

    def schema(self, table: DeltaTable) -> pa.Schema:
        return pa.schema(table.schema().to_arrow())

    def batches(self, table: DeltaTable | None) -> Iterator[pa.RecordBatch]:
        if table:
            with self._errors():
                yield from table.to_pyarrow_dataset().to_batches(batch_readahead=1, fragment_readahead=1)

    def rewrite(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scratch: Path) -> None:
        """Replace all rows and columns. The library cannot read a table while it writes one, so they go by disk."""
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=scratch) as spool:
            with pa.ipc.new_stream(spool, schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
                for batch in batches:
                    writer.write_batch(batch)
            spool.seek(0)
            self.commit(schema, pa.ipc.open_stream(spool), None)

    def commit(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], units: Collection[str] | None) -> None:
        """Put the rows in place of those of `units`, or with None of all rows and columns."""
        failures: list[TidebookError] = []

        def watched() -> Iterator[pa.RecordBatch]:
            try:
                yield from batches
            except TidebookError as error:
                failures.append(error)  # The library raises an error of its own instead.
                raise

        how: dict[str, Any] = {"schema_mode": "overwrite"}
        if units is not None:
            how = {"schema_mode": "merge", "predicate": f"_unit in ({', '.join(map(STANDARD.string, units))})"}
        try:
            with self._errors():
                reader = pa.RecordBatchReader.from_batches(schema, watched())
                write_deltalake(self._address, reader, mode="overwrite", storage_options=self._options(), **how)
        finally:
            if failures:
                raise failures[0] from None

    def _options(self) -> dict[str, str] | None:
        """The store's settings for the library. They are asked for each time, since credentials expire."""
        return self._store.delta_options() if isinstance(self._store, Bucket) else None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError, ValueError) as error:
            kind = Transient if isinstance(error, CommitFailedError | OSError) else Failure
            raise kind(f"The Delta table {self.place} cannot be used: {' '.join(str(error).split())[:500]}") from None
