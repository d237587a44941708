"""Reads XML in two streaming passes. The first finds which elements repeat or nest, so that columns are consistent."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO, TypeAlias

import msgspec
import pyarrow as pa

from tidebook.errors import Failure, needs_extra, suggest
from tidebook.formats.input import Input
from tidebook.formats.limits import (
    DEEPEST_NESTING,
    LONGEST_RECORD,
    MAX_ELEMENTS,
    MB,
    check_columns,
    too_deep,
)
from tidebook.rows.batches import Origin, text_batch

ElementPath: TypeAlias = tuple[str, ...]
"""The names of the elements from the root down to one."""

_SCHEMA_ATTRIBUTE = "{http://www.w3.org/2001/XMLSchema-instance}"


class _Structure:
    """What the first pass learns about the elements at each path."""

    def __init__(self) -> None:
        self.counts: Counter[ElementPath] = Counter()
        self.repeated: set[ElementPath] = set()
        self.parents: set[ElementPath] = set()
        self.attributed: set[ElementPath] = set()
        self.with_text: set[ElementPath] = set()

    def children(self, path: ElementPath) -> list[ElementPath]:
        return [other for other in self.counts if other[:-1] == path]

    def has_fields(self, path: ElementPath) -> bool:
        return path in self.parents or path in self.attributed

    def likely_records(self) -> list[str]:
        return [".".join(path[1:] or path) for path in self.counts if self.has_fields(path)][:20]


def read_xml(source: Input) -> Iterator[pa.RecordBatch]:
    stream = source.seekable()
    structure = _scan_structure(source, stream)
    if not (path := _record_path(source, structure)):
        return
    stream.seek(0)
    records = _records(source, stream, structure, path)
    while block := list(islice(records, 10_000)):
        names = dict.fromkeys(name for _, fields in block for name in fields)
        nested = [name for name in names if (*path, name) in structure.repeated or (*path, name) in structure.parents]
        plain = [name for name in names if name not in nested]
        arrays = [pa.array([fields.get(name) for _, fields in block], pa.string()) for name in plain]
        origin = Origin(source.name, 1, "line", pa.array([line for line, _ in block], pa.int64()))
        for name in nested:
            values = [None if fields.get(name) is None else msgspec.json.encode(fields[name]) for _, fields in block]
            arrays.append(pa.array(values, pa.string()))
        batch = text_batch([*plain, *nested], arrays, origin, source.style)
        for position, name in enumerate(nested, len(plain)):
            batch = batch.set_column(position, pa.field(name, pa.json_()), arrays[position].cast(pa.json_()))
        yield batch


def _events(source: Input, stream: BinaryIO) -> Iterator[tuple[bool, ElementPath, Any]]:
    """Yield each element as it opens (True) and as it closes. External entities are never fetched."""
    with needs_extra("xml", "Reading XML"):
        from lxml import etree

    encoding = source.reading.encoding if source.reading.given("encoding") else None
    options = {"resolve_entities": "internal", "remove_comments": True, "remove_pis": True, "encoding": encoding}
    path: ElementPath = ()
    try:
        for event, element in etree.iterparse(stream, ("start", "end"), **options):
            if event == "start":
                path = (*path, element.tag.rpartition("}")[2])
            yield event == "start", path, element
            if event == "end":
                path = path[:-1]
    except (etree.XMLSyntaxError, LookupError) as error:
        if "XML_PARSE_HUGE" in str(error) and "depth" not in str(error):
            raise Failure(
                f"{source.name} has a value past the limit of 10 MB in XML, where a row may have "
                f"{LONGEST_RECORD // MB} MB. Split it at its source."
            ) from None
        raise Failure(
            f"{source.name} is not valid XML: {str(error).rpartition(' (')[0] or error}. "
            "If it is cut short, get it again; else check `encoding` and `format`."
        ) from None


def _release(element: Any) -> None:
    """Free an element and its earlier siblings, to keep memory flat."""
    element.clear()
    while element.getprevious() is not None:
        del element.getparent()[0]


def _scan_structure(source: Input, stream: BinaryIO) -> _Structure:
    structure = _Structure()
    siblings: list[set[str]] = [set()]
    for opens, path, element in _events(source, stream):
        if not opens:
            siblings.pop()
            if element.text and not element.text.isspace():
                structure.with_text.add(path)
            _release(element)
            continue
        if path not in structure.counts:
            if len(path) > DEEPEST_NESTING:
                raise too_deep(source.name)
            check_columns(len(structure.counts), source.name)
            structure.parents.add(path[:-1])
        structure.counts[path] += 1
        if path[-1] in siblings[-1]:
            structure.repeated.add(path)
            source.context.stop.check()
        if element.attrib and _attributes(element):
            structure.attributed.add(path)
        siblings[-1].add(path[-1])
        siblings.append(set())
    return structure


def _record_path(source: Input, structure: _Structure) -> ElementPath | None:
    """Return the path of the records, or None if their list is present but empty."""
    root, wanted = next(iter(structure.counts)), source.reading.records
    if root[0].lower() == "html":
        raise Failure(f"{source.name} is a web page, perhaps an error or a login form, and not data. Get it again.")
    return (
        _infer_record_path(source, structure, root)
        if wanted is None
        else _find_record_path(source, structure, root, wanted)
    )


def _infer_record_path(source: Input, structure: _Structure, root: ElementPath) -> ElementPath | None:
    """Find the records by descending through wrappers that have only one kind of child."""
    path = root
    while len(children := structure.children(path)) == 1 and (path == root or _is_wrapper(structure, path)):
        path = children[0]
    if path == root and children:
        choices = ", ".join(structure.likely_records())
        raise Failure(f"{source.name} has elements of several kinds. Set `records` to one of: {choices}.")
    if path in structure.repeated or (path != root and structure.has_fields(path)):
        return path
    if path in structure.with_text:
        raise Failure(f"{source.name} holds one value, perhaps an error. If it is a row, set `records: {path[-1]}`.")
    return None


def _find_record_path(source: Input, structure: _Structure, root: ElementPath, wanted: str) -> ElementPath | None:
    """Find the one path that ends in `wanted`."""
    steps = tuple(filter(None, re.split("[./]", wanted))) or root
    if found := [path for path in structure.counts if path[-len(steps) :] == steps]:
        if len(found) > 1:
            choices = ", ".join(".".join(path) for path in found)
            raise Failure(f"{source.name} has `{wanted}` in several places. Set `records` to one of: {choices}.")
        return found[0]
    holders = [path for path in structure.counts if steps[:-1] and path[1 - len(steps) :] == steps[:-1]] or [root]
    if (structure.parents | structure.with_text).isdisjoint(holders):
        return None
    raise Failure(f"{source.name} has no element `{wanted}`.{suggest(wanted, structure.likely_records())}")


def _is_wrapper(structure: _Structure, path: ElementPath) -> bool:
    return (
        structure.counts[path] == 1
        and path not in structure.attributed
        and structure.has_fields(*structure.children(path))
    )


def _records(
    source: Input, stream: BinaryIO, structure: _Structure, wanted: ElementPath
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each record's line and fields."""
    inside = 0
    for opens, path, element in _events(source, stream):
        if path[: len(wanted)] != wanted:
            if not opens:
                _release(element)
        elif opens:
            inside = inside + 1 if len(path) > len(wanted) else 0
            if inside > MAX_ELEMENTS:
                raise Failure(
                    f"A record of {source.name} has more than the limit of {MAX_ELEMENTS:,} elements. "
                    "Set `records` to the elements that repeat inside it."
                )
        elif len(path) == len(wanted):
            yield element.sourceline, _fields(source, element, path, structure, flat=True)
            _release(element)


def _attributes(element: Any) -> list[tuple[str, str]]:
    return [(name.rpartition("}")[2], text) for name, text in element.items() if not name.startswith(_SCHEMA_ATTRIBUTE)]


def _fields(
    source: Input, element: Any, path: ElementPath, structure: _Structure, *, flat: bool = False
) -> dict[str, Any]:
    """Convert an element to a dict. With `flat`, a child such as `<price currency>` also gives price_currency."""
    pairs: list[tuple[str, Any]] = [*_attributes(element)]
    lists: dict[str, list[Any]] = {}
    for child in element:
        below = (*path, name := child.tag.rpartition("}")[2])
        value: Any = (child.text or "").strip() or None
        if flat and below not in structure.parents and below not in structure.repeated:
            pairs += [(name, value), *((f"{name}_{key}", text) for key, text in _attributes(child))]
            continue
        if structure.has_fields(below):
            value = _fields(source, child, below, structure)
        if below not in structure.repeated:
            pairs.append((name, value))
        elif name in lists:
            lists[name].append(value)
        else:
            pairs.append((name, lists.setdefault(name, [value])))
    if text := " ".join(filter(None, ((part or "").strip() for part in (element.text, *(c.tail for c in element))))):
        pairs.append(("text", text))
    if len(fields := dict(pairs)) < len(pairs):
        twice = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise Failure(f"{source.name}, line {element.sourceline}: two fields are named `{twice}`. Rename one.")
    return fields
