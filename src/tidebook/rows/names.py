"""From a source's fields to columns: flattening, and names that a table can hold."""

from collections.abc import Iterable, Iterator

import pyarrow.compute as pc
from pyarrow import types

from tidebook.config.shaping import OWN_COLUMNS, Shaping
from tidebook.errors import Failure
from tidebook.rows.arrays import any_of, present, text, without
from tidebook.rows.batches import check_width
from tidebook.rows.chunks import Cells, Chunk, same_column
from tidebook.rows.inference.columns import standardize
from tidebook.rows.json_values import as_array
from tidebook.rows.records import split_records
from tidebook.rows.types import JSON
from tidebook.sql.references import scan_columns


class Names:
    def __init__(self, shaping: Shaping, known: Iterable[str]) -> None:
        self._flatten = shaping.flatten if isinstance(shaping.flatten, bool) else {n.lower() for n in shaping.flatten}
        self._whole = {name.lower() for name in (*shaping.columns, *shaping.encrypt)}
        self._spellings = {name.lower(): name for name in known}
        self.flattened: set[str] = set()

    def spelling(self, name: str) -> str:
        """That of the destination, or else the first that was seen."""
        return self._spellings.setdefault(name.lower(), name)

    def columns(self, chunk: Chunk) -> list[Cells]:
        from_file = any(segment.annotation.file is not None for segment in chunk.segments)
        found: dict[str, tuple[str, Cells]] = {}
        for top in chunk.columns:
            if top.name.lower() == "_unit":
                continue
            for path, cells in self._fields(top.name, top) if self._flattens(top.name) else [(top.name, top)]:
                name = self.spelling(_usable(cells.name, from_file))
                if name in found:
                    raise same_column(found[name][0], path)
                found[name] = path, cells._replace(name=name)
                check_width(len(found))
        return [cells for _, cells in found.values()]

    def fields_of_null(self, name: str, sql: str) -> list[str]:
        """The names in `sql` that flattening could have made of this column, had it held objects."""
        parts = name.split("_")
        tops = ("_".join(parts[:count]) for count in range(1, len(parts) + 1))
        if name.lower() in self.flattened or not any(map(self._flattens, tops)):
            return []
        return sorted(column for column in scan_columns(sql) if column.startswith(f"{name.lower()}_"))

    def _flattens(self, name: str) -> bool:
        return self._flatten if isinstance(self._flatten, bool) else name.lower() in self._flatten

    def _fields(self, path: str, cells: Cells) -> Iterator[tuple[str, Cells]]:
        name, form, values = cells
        if name.lower() in self._whole:
            yield path, cells
        elif types.is_struct(values.type):
            for field, child in zip(values.type, values.flatten(), strict=True):
                yield from self._fields(f"{path}.{field.name}", Cells(f"{name}_{field.name}", form, standardize(child)))
        elif form == "json" or values.type == JSON:
            yield from self._json_fields(path, cells)
        else:
            yield path, cells

    def _json_fields(self, path: str, cells: Cells) -> Iterator[tuple[str, Cells]]:
        raw = cells.values if cells.form == "json" else pc.ascii_ltrim_whitespace(cells.values.storage)
        objects = pc.starts_with(raw, "{").fill_null(False)
        if not any_of(objects):
            yield path, cells
            return
        self.flattened.add(cells.name.lower())
        if present(rest := without(raw, objects)):
            yield path, Cells(cells.name, "json", rest)
        for key, child in split_records(as_array(pc.if_else(objects, raw, text("{}"))), f"Column `{path}`")[0].items():
            yield from self._fields(f"{path}.{key}", Cells(f"{cells.name}_{key}", "json", child))


def _usable(name: str, from_file: bool) -> str:
    if "\0" in name:
        raise Failure(f"The column name {name!r} has a NUL character, which no table allows. Check `encoding`.")
    # A `_file` that a loaded table brings along still says what it said.
    if name.lower() in OWN_COLUMNS and (from_file or name != "_file"):
        return f"source{name}"
    return name or "unnamed"
