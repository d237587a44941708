"""XML, streamed twice: once to learn which elements repeat or nest, so that a column has one shape in all rows."""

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
    MB,
    MOST_ELEMENTS,
    check_columns,
    too_deep,
)
from tidebook.rows.batches import Origin, text_batch

Route: TypeAlias = tuple[str, ...]
"""The names of the elements from the root down to one."""

_SCHEMA_ATTRIBUTE = "{http://www.w3.org/2001/XMLSchema-instance}"


class _Outline:
    def __init__(self) -> None:
        self.counts: Counter[Route] = Counter()
        self.repeated: set[Route] = set()
        self.parents: set[Route] = set()
        self.attributed: set[Route] = set()
        self.with_text: set[Route] = set()

    def children(self, route: Route) -> list[Route]:
        return [other for other in self.counts if other[:-1] == route]

    def has_fields(self, route: Route) -> bool:
        return route in self.parents or route in self.attributed

    def likely_records(self) -> list[str]:
        return [".".join(route[1:] or route) for route in self.counts if self.has_fields(route)][:20]


def read_xml(source: Input) -> Iterator[pa.RecordBatch]:
    stream = source.seekable()
    outline = _outline(source, stream)
    if not (route := _record_route(source, outline)):
        return
    stream.seek(0)
    records = _records(source, stream, outline, route)
    while block := list(islice(records, 10_000)):
        names = dict.fromkeys(name for _, fields in block for name in fields)
        nested = [name for name in names if (*route, name) in outline.repeated or (*route, name) in outline.parents]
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


def _events(source: Input, stream: BinaryIO) -> Iterator[tuple[bool, Route, Any]]:
    """Each element as it opens (True) and as it closes. Outside entities are never fetched."""
    with needs_extra("xml", "Reading XML"):
        from lxml import etree

    encoding = source.reading.encoding if source.reading.given("encoding") else None
    options = {"resolve_entities": "internal", "remove_comments": True, "remove_pis": True, "encoding": encoding}
    route: Route = ()
    try:
        for event, element in etree.iterparse(stream, ("start", "end"), **options):
            if event == "start":
                route = (*route, element.tag.rpartition("}")[2])
            yield event == "start", route, element
            if event == "end":
                route = route[:-1]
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


def _forget(element: Any) -> None:
    element.clear()
    while element.getprevious() is not None:
        del element.getparent()[0]


def _outline(source: Input, stream: BinaryIO) -> _Outline:
    outline = _Outline()
    siblings: list[set[str]] = [set()]
    for opens, route, element in _events(source, stream):
        if not opens:
            siblings.pop()
            if element.text and not element.text.isspace():
                outline.with_text.add(route)
            _forget(element)
            continue
        if route not in outline.counts:
            if len(route) > DEEPEST_NESTING:
                raise too_deep(source.name)
            check_columns(len(outline.counts), source.name)
            outline.parents.add(route[:-1])
        outline.counts[route] += 1
        if route[-1] in siblings[-1]:
            outline.repeated.add(route)
            source.context.stop.check()
        if element.attrib and _attributes(element):
            outline.attributed.add(route)
        siblings[-1].add(route[-1])
        siblings.append(set())
    return outline


def _record_route(source: Input, outline: _Outline) -> Route | None:
    """None if the list of records is there and empty."""
    root, wanted = next(iter(outline.counts)), source.reading.records
    if root[0].lower() == "html":
        raise Failure(f"{source.name} is a web page, perhaps an error or a login form, and not data. Get it again.")
    route = None if wanted is None else _named_route(source, outline, root, wanted)
    return _only_route(source, outline, root) if wanted is None else route


def _only_route(source: Input, outline: _Outline, root: Route) -> Route | None:
    route = root
    while len(children := outline.children(route)) == 1 and (route == root or _is_wrapper(outline, route)):
        route = children[0]
    if route == root and children:
        choices = ", ".join(outline.likely_records())
        raise Failure(f"{source.name} has elements of several kinds. Set `records` to one of: {choices}.")
    if route in outline.repeated or (route != root and outline.has_fields(route)):
        return route
    if route in outline.with_text:
        raise Failure(f"{source.name} holds only one value, as errors do. If it is a row, set `records: {route[-1]}`.")
    return None


def _named_route(source: Input, outline: _Outline, root: Route, wanted: str) -> Route | None:
    steps = tuple(filter(None, re.split("[./]", wanted))) or root
    if found := [route for route in outline.counts if route[-len(steps) :] == steps]:
        if len(found) > 1:
            choices = ", ".join(".".join(route) for route in found)
            raise Failure(f"{source.name} has `{wanted}` in several places. Set `records` to one of: {choices}.")
        return found[0]
    holders = [route for route in outline.counts if steps[:-1] and route[1 - len(steps) :] == steps[:-1]] or [root]
    if (outline.parents | outline.with_text).isdisjoint(holders):
        return None
    raise Failure(f"{source.name} has no element `{wanted}`.{suggest(wanted, outline.likely_records())}")


def _is_wrapper(outline: _Outline, route: Route) -> bool:
    return (
        outline.counts[route] == 1 and route not in outline.attributed and outline.has_fields(*outline.children(route))
    )


def _records(source: Input, stream: BinaryIO, outline: _Outline, wanted: Route) -> Iterator[tuple[int, dict[str, Any]]]:
    inside = 0
    for opens, route, element in _events(source, stream):
        if route[: len(wanted)] != wanted:
            if not opens:
                _forget(element)
        elif opens:
            inside = inside + 1 if len(route) > len(wanted) else 0
            if inside > MOST_ELEMENTS:
                raise Failure(
                    f"A record of {source.name} has more than the limit of {MOST_ELEMENTS:,} elements. "
                    "Set `records` to the elements that repeat inside it."
                )
        elif len(route) == len(wanted):
            yield element.sourceline, _fields(source, element, route, outline, flat=True)
            _forget(element)


def _attributes(element: Any) -> list[tuple[str, str]]:
    return [(name.rpartition("}")[2], text) for name, text in element.items() if not name.startswith(_SCHEMA_ATTRIBUTE)]


def _fields(source: Input, element: Any, route: Route, outline: _Outline, *, flat: bool = False) -> dict[str, Any]:
    """With `flat`, the attribute of a plain child is a field beside it: `<price currency>` gives price_currency."""
    pairs: list[tuple[str, Any]] = [*_attributes(element)]
    lists: dict[str, list[Any]] = {}
    for child in element:
        below = (*route, name := child.tag.rpartition("}")[2])
        value: Any = (child.text or "").strip() or None
        if flat and below not in outline.parents and below not in outline.repeated:
            pairs += [(name, value), *((f"{name}_{key}", text) for key, text in _attributes(child))]
            continue
        if outline.has_fields(below):
            value = _fields(source, child, below, outline)
        if below not in outline.repeated:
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
