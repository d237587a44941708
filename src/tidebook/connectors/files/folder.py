"""What plain files and Delta tables share as destinations.

A store cannot write rows and receipt in one step. So a commit marks the unit's page as pending, writes the rows,
removes what they supersede, and then writes the receipt. A pending unit has no receipt as far as the runner can see,
so after a kill it is done again, and each of those steps can be repeated.
"""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from tidebook.config.files import FileDestination
from tidebook.connectors.files import gpg
from tidebook.connectors.files.books import FOLDER, Books, Page, digest, page_name
from tidebook.connectors.files.store import Store
from tidebook.connectors.formats import write_rows
from tidebook.connectors.protocol import Receipt, Seen, empty_rebuild
from tidebook.connectors.rows import Staged, convert, widen
from tidebook.task import Site, Task


class Folder:
    def __init__(self, site: Site, config: FileDestination, store: Store, folder: str, pattern: str) -> None:
        self.site, self.config, self.store, self.folder, self.pattern = site, config, store, folder, pattern
        self.books = Books(store, folder)

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)

    def lock(self, name: str) -> AbstractContextManager[None]:
        return self.site.vault.lock(f"files/{digest(self.store.describe(self.path(name)))}")

    def pages(self) -> list[Page]:
        """A folder may hold other files under other patterns, and those are other destinations."""
        by_environment = ("environment",) in self.config.files.names
        return [
            page
            for page in self.books.pages()
            if page.pattern == self.pattern and (not by_environment or page.environment == self.site.environment)
        ]

    def receipts(self) -> list[Receipt]:
        pages = self.pages()
        pending = [page for page in pages if page.pending]
        return receipts_of(page for page in pages if not any(_overlap(page, other) for other in pending))

    def begin_page(self, task: Task, earlier: Sequence[Page], files: Iterable[str]) -> Page:
        """Mark the unit as pending, with the files that are about to be written."""
        unit = task.unit
        blank = Page(environment=task.environment, job=unit.job, key=unit.key, window=unit.window, pattern=self.pattern)
        page = next((page for page in earlier if page.name == blank.name), blank)
        page = replace(page, pattern=self.pattern, pending=True, files=tuple(dict.fromkeys((*page.files, *files))))
        self.books.write(page, task.confirm)
        return page

    def end_page(self, task: Task, page: Page, earlier: Sequence[Page], keep: Sequence[str]) -> None:
        for name in set(page.files) - set(keep):
            self.store.delete(self.path(name))
        self.discard([other for other in earlier if other.name != page.name], keep)
        self.books.write(replace(page, pending=False, files=tuple(keep)), task.confirm)

    def discard(self, pages: Iterable[Page], keep: Iterable[str] = ()) -> None:
        kept = set(keep)
        for page in pages:
            for name in {*page.files, rejects_name(self.config, page.name)} - kept:
                self.store.delete(self.path(name))
            self.books.remove(page)

    def guard_rebuild(self, old: Iterable[Page], new: Iterable[Page]) -> None:
        if not self.config.allow_empty and _have_rows(old) and not _have_rows(new):
            raise empty_rebuild(self.store.describe(self.folder))

    def rename_pages(self, environment: str, old: str, new: str) -> None:
        for page in self.pages():
            if (page.environment, page.job) == (environment, old):
                self.books.write(replace(page, job=new))
                self.books.remove(page)

    def keep_rejects(self, task: Task, rows: Staged) -> None:
        """Also removes those of an earlier attempt, if this one has none."""
        name = rejects_name(self.config, page_name(task.environment, task.unit))
        if not rows.rejected:
            self.store.delete(self.path(name))
            return
        with self.written(task, rows.rejects(), "jsonl", name).open("rb") as content:
            self.store.commit(content, self.path(name), self.path(f"{name}.tmp"), task.confirm)
        task.log.notice(f"The rejected rows are in {self.store.describe(self.path(name))}.")

    def written(self, task: Task, reader: pa.RecordBatchReader, format: str, name: str) -> Path:
        """The rows as a local file, encrypted if the destination is."""
        draft = task.scratch() / "output"
        with draft.open("wb") as sink:
            write_rows(reader, sink, format, name, for_spreadsheet=self.config.for_spreadsheet)
        return gpg.encrypt(task, self.config.encrypt, draft, name) if self.config.encrypt else draft

    def schema(self) -> pa.Schema | None:
        stored = self.books.note(digest("schema", self.pattern))
        return pa.ipc.read_schema(pa.py_buffer(stored)) if stored else None

    def set_schema(self, schema: pa.Schema | None) -> None:
        self.books.set_note(digest("schema", self.pattern), None if schema is None else schema.serialize().to_pybytes())


def receipts_of(pages: Iterable[Page]) -> list[Receipt]:
    return [receipt for page in pages if (receipt := page.receipt)]


def check(task: Task, seen: Seen, earlier: Iterable[Page], rows: Staged, config: FileDestination) -> None:
    seen.fence(task, receipts_of(earlier))
    if not config.allow_empty:
        seen.guard_empty(rows.count)


def rejects_name(config: FileDestination, page: str) -> str:
    return f"{FOLDER}/{page}.rejects.jsonl{'.gpg' if config.encrypt else ''}"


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
    task: Task, rows: Staged, schema: pa.Schema, change: Callable[[pa.RecordBatch], pa.RecordBatch]
) -> pa.RecordBatchReader:
    def batches() -> Iterable[pa.RecordBatch]:
        for batch in rows.reader():
            task.stop.check()
            yield change(batch)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _have_rows(pages: Iterable[Page]) -> bool:
    return any(receipt.held.rows for receipt in receipts_of(pages))


def _overlap(page: Page, other: Page) -> bool:
    same = (page.environment, page.job, page.key) == (other.environment, other.job, other.key)
    return same and page.unit.window.overlaps(other.unit.window)
