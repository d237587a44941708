"""The first pass over a unit: which columns it has, and the type of each."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from pyarrow import types

from tidebook.config.shaping import OWN_COLUMNS
from tidebook.connectors.context import UnitContext
from tidebook.errors import Failure, suggest
from tidebook.rows.arrays import any_of
from tidebook.rows.batches import PLAIN, TextStyle, check_width
from tidebook.rows.chunks import Chunk
from tidebook.rows.column_history import NO_NOTE, ColumnHistory, ColumnNote
from tidebook.rows.inference.columns import Column
from tidebook.rows.inference.conversion import Fallback, Target
from tidebook.rows.inference.scalars import as_text
from tidebook.rows.names import Names
from tidebook.rows.rejects import describe_place
from tidebook.rows.renames import RenameGuard
from tidebook.rows.suggestions import Advisor, Example, lasting_notice, layout_notice
from tidebook.rows.types import JSON, arrow_type, standard, takes_markers

_STATUS_FIELDS = {"status", "code", "message", "error", "detail", "success", "type", "title", "timestamp", "path"}
"""Errors have these as often as records do."""


class SchemaInferrer:
    def __init__(self, context: UnitContext, known: pa.Schema | None, precedent: ColumnHistory) -> None:
        job = context.load
        self._context, self._precedent = context, precedent
        self._style = TextStyle.of(job.text_source) if job.text_source else None
        self.known = {field.name: standard(field.type) for field in known or ()}
        self.names = Names(job, self.known)
        self.columns: dict[str, Column] = {}
        self.from_files = False
        self.key: list[str] = []
        self.encrypted: list[str] = []
        self.jsonb: set[str] = set()
        self._declared = {name.lower(): arrow_type(kind) for name, kind in job.columns.items()}
        self._derived = {name.lower() for name in job.derive}
        self._secret = {name.lower() for name in job.encrypt}
        self._keys = {name.lower() for name in job.key} - self._derived
        self._stored_as_text: set[str] | None = None
        self._partitions: set[str] = set()
        self._layout_notices: dict[str, str] = {}
        self.rows = self._parsed = 0
        self.encrypted_key = precedent.encrypted_key
        typed = {name.lower() for name, kind in self.known.items() if not types.is_null(kind)}
        self._renames = RenameGuard(job, typed | precedent.former.keys(), precedent.notes)

    @property
    def is_final(self) -> bool:
        """Whether the second pass will keep every row, and give each column the type that it has here."""
        job = self._context.load
        if job.columns or job.derive or job.rules or job.encrypt or self.key:
            return False
        return self._parsed == self.rows and all(column.takes_all for column in self.columns.values())

    def target(self, name: str) -> Target:
        lower = name.lower()
        target = Target(name, note=self._precedent.notes.get(lower, NO_NOTE), style=self._style or PLAIN)
        if lower in self._declared:
            zone = self._context.zone.key
            return target._replace(type=self._declared[lower], declared=True, zone=zone)
        if lower in self._secret:
            return target._replace(type=pa.string(), is_secret=True)
        if lower in self._derived:
            return target  # What the destination has for a column that `derive` replaces says nothing of the source's.
        known, former = self.known.get(name, pa.null()), standard(self._precedent.former.get(lower, pa.null()))
        former = target.note.implied_type if types.is_null(former) else former
        return target._replace(
            type=None if types.is_null(known) else known,
            former=former if takes_markers(former) else None,
            is_key=lower in self._keys,
        )

    def was_text(self, name: str) -> bool:
        """Whether a rebuild is replacing a column that held any value."""
        return self._precedent.former.get(name.lower()) in (pa.string(), JSON)

    def observe(self, chunk: Chunk) -> Chunk:
        """Returns the chunk with its columns flattened and named."""
        chunk = Chunk(self.names.columns(chunk), chunk.segments)
        for cells in chunk.columns:
            if cells.name not in self.columns:
                self.columns[cells.name] = Column(self.target(cells.name))
        check_width(len(self.columns))
        self._renames.observe(chunk)
        self.from_files |= any(segment.annotation.file is not None for segment in chunk.segments)
        for segment in chunk.segments:
            self._partitions |= segment.annotation.partitions
            self.jsonb |= segment.annotation.jsonb
            for name, notice in segment.annotation.notices.items():
                if name.lower() not in self._declared:
                    self._layout_notices[name.lower()] = self._context.scope.secrets.mask(layout_notice(name, notice))
            if (names := segment.annotation.stored_as_text) is not None:
                self._stored_as_text = {*(self._stored_as_text or ()), *map(str.lower, names)}
        self.rows += chunk.rows
        self._parsed += chunk.rows - len(chunk.broken())
        for name, form, values in chunk.columns:
            self.columns[name].observe(form, chunk.style, values)
        return chunk

    def settle(self, chunks: Iterable[Chunk], show: Callable[[str | None], str]) -> None:
        """Give each column its type. `chunks` are read again only as far as need be. `show` quotes a value."""
        job = self._context.load
        self._check_is_data()
        self._settle_types(chunks, show)
        for name, column in list(self.columns.items()):
            if types.is_null(column.type) and name.lower() in self.names.flattened:
                del self.columns[name]  # An object that was null in some rows, and flattened in the others.
        given = {*self.columns, *map(self.names.spelling, job.derive), *(["_file"] if self.from_files else [])}
        self.key = self._require("key", job.key, given)
        expected = {*given, *self.known, *map(self.names.spelling, job.columns)}
        secret = self._require("encrypt", job.encrypt, expected)
        self.encrypted = [name for name in secret if name in given]
        self._renames.check()
        for name in map(self.names.spelling, job.columns):
            if name not in given or (name not in self.columns and name.lower() in job.replaced):
                self._add_absent(name)

    def _settle_types(self, chunks: Iterable[Chunk], show: Callable[[str | None], str]) -> None:
        columns = self.columns.values()
        commas = any(column.has_decimal_commas and column.target.type != pa.string() for column in columns)
        for name, column in self.columns.items():
            as_text = name.lower() in (self._stored_as_text or ())
            # A spreadsheet's number cells mean what they say, whatever marks its text cells have.
            column.settle(commas and (as_text or self._stored_as_text is None), stored_as_text=as_text)
        examples = self._examples(self._context.stop.between(chunks), show)
        for column in examples:
            if column.is_unproved:
                column.fall_back(Fallback("no type holds both {value} and the other values"))
        advisor = Advisor(columns, self._style, quotes_values=not self._context.load.hides_values)
        if any(column.question for column in examples):
            raise advisor.unclear(examples)
        for column in columns:
            if column.fallback and (self._context.rebuild or not column.note.text_notice):
                notice = self._context.scope.secrets.mask(advisor.text_notice(column, examples.get(column)))
                column.note = replace(column.note, text_notice=notice)

    def _examples(self, chunks: Iterable[Chunk], show: Callable[[str | None], str]) -> dict[Column, Example]:
        """For each column that needs one, the first value that is unclear or stands in the way of a type."""
        wanted = {name: column for name, column in self.columns.items() if column.needs_example}
        found: dict[Column, Example] = {}
        for chunk in chunks if wanted else ():
            for name, form, values in (cells for cells in chunk.columns if cells.name in wanted):
                if (marked := wanted[name].find(form, chunk.style, values)) is not None and any_of(marked):
                    row = pc.index(marked, True).as_py()
                    value = show(as_text(values.slice(row, 1))[0].as_py())
                    found[wanted.pop(name)] = Example(describe_place(*chunk.locate(row)), value)
            if not wanted:
                break
        return found

    def notes(self) -> dict[str, ColumnNote]:
        return {name.lower(): self._renames.noting(name.lower(), column.note) for name, column in self.columns.items()}

    def notices(self) -> dict[str, str | None]:
        """What there is to say about how each column was read. None for those that need no word."""
        # A rebuild with another layout may be rid of a column. One with a note has a notice of its own.
        notices: dict[str, str | None] = dict.fromkeys(self._precedent.former.keys() - self._precedent.notes.keys())
        for name, column in self.columns.items():
            if not types.is_null(column.type):
                notices[name.lower()] = (
                    None if column.target.declared else lasting_notice(name, column.type, column.note)
                )
        return notices | self._layout_notices

    def news(self) -> list[str]:
        """The notices about this unit's layout, and those that were not true before it."""
        columns = (column for column in self.columns.values() if not column.target.declared)
        pairs = (
            [lasting_notice(column.target.name, column.type, note) for note in (column.target.note, column.note)]
            for column in columns
        )
        return [*self._layout_notices.values(), *(now for before, now in pairs if now and now != before)]

    def outline(self) -> dict[str, pa.DataType]:
        """The final columns in their order, with the types that they have if no row is kept."""
        outline = {name: column.type for name, column in self.columns.items()}
        for name in map(self.names.spelling, self._context.load.derive):
            outline[name] = self._declared[name.lower()] if name in self.declared() else pa.null()
        outline |= {name: pa.string() for name in outline if name.lower() in self._secret}
        return outline | {"_file": pa.string()} if self.from_files else outline

    def declared(self) -> frozenset[str]:
        """The final columns that have their declared type. One that is replaced or encrypted had it only before."""
        names = map(self.names.spelling, self._declared.keys() - self._secret)
        return frozenset(name for name in names if name.lower() not in self._derived or name not in self.columns)

    def _check_is_data(self) -> None:
        """An error message in place of the data reads as a header alone, or as one record."""
        expected = {*map(str.lower, self.known)} - {*OWN_COLUMNS}
        # An empty unit makes the derived columns, which say nothing of what the source has.
        if self.rows > 1 or not self.columns or not expected - self._derived - self._partitions:
            return
        if not self._context.load.text_source:
            return
        found = {*map(str.lower, self.columns)} - self._partitions
        telling = expected - _STATUS_FIELDS if found - expected and expected - _STATUS_FIELDS else expected
        if found and found.isdisjoint({*telling, *self._declared}):
            raise Failure(
                f"The source has {'one row' if self.rows else 'no rows'}, and `{', '.join(self.columns)[:200]}` names "
                "none of the destination's columns of data. It may be an error message in place of the data. "
                "Get it again, or if it is data, declare one of its columns in `columns`."
            )

    def _require(self, setting: str, written: Iterable[str], available: set[str]) -> list[str]:
        names = [self.names.spelling(name) for name in written]
        for name in names:
            if name not in available and self._parsed:
                raise Failure(
                    f"`{setting}` names the column `{name}`, which the rows do not have.{suggest(name, available)}"
                )
        return names

    def _add_absent(self, name: str) -> None:
        undeclared = [other for other in self.columns if other.lower() not in self._declared]
        if self._parsed and name not in self.known and "mean" in (hint := suggest(name, undeclared)):
            self._context.log.notice(f"`columns` names `{name}`, which the rows do not have, so it is null.{hint}")
        self.columns[name] = Column(self.target(name))
