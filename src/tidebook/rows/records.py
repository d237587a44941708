"""JSON records as columns of raw values. No number is parsed here, so none can be rounded."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import time, timedelta
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from tidebook.errors import Failure
from tidebook.rows.arrays import text, without
from tidebook.rows.batches import Annotation, Form, Origin, check_width, make_batch, readable
from tidebook.rows.json_values import check_nesting, encode, too_deep

Bytes = bytes | bytearray | memoryview | Raw

_NULL = Raw(b"null")
_SEPARATOR = b"\x1f"  # JSON holds no control character but white space.
_HEAD = 2**16
"""Bytes in which the first record is looked for."""

_NOT_JSON = re.compile(
    rb"(?P<word>-?\b(nan|inf|infinity|none|undefined)\b)|\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f]\w\w)",
    re.IGNORECASE,
)
"""A backslash that is text, and a whole surrogate pair, are matched only to pass over them."""

_VALUE = msgspec.json.Decoder(Raw)
_VALUES = msgspec.json.Decoder(list[Raw])
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_OBJECTS = msgspec.json.Decoder(list[dict[str, Raw]])


def json_batch(array: Bytes, origin: Origin) -> pa.RecordBatch:
    return _batch(array, Annotation(origin), origin.place)


def json_lines_batch(chunk: Bytes, origin: Origin) -> pa.RecordBatch:
    """`chunk` is whole lines. Blank ones are passed over, and one that is not JSON becomes a reject."""
    lines = bytes(chunk).removesuffix(b"\n").split(b"\n")
    try:
        if len(_VALUE.decode_lines(chunk)) == len(lines):
            return _batch(b"[%b]" % b",".join(lines), Annotation(origin), origin.place)
    except (msgspec.DecodeError, RecursionError, Failure):
        pass  # Line by line finds which are at fault.
    records: list[bytes] = []
    numbers, broken = [], {}
    for index, line in enumerate(lines):
        if line.strip():
            if problem := _problem(line, origin.place):
                broken[len(records)] = readable(line.rstrip(b"\r")), problem
            records.append(b"{}" if problem else line)
            numbers.append(origin.number(index))
    annotation = Annotation(origin._replace(numbers=pa.array(numbers, pa.int64())), broken=broken)
    return _batch(b"[%b]" % b",".join(records), annotation, origin.place)


def json_problem(text: Bytes, error: Exception) -> tuple[str, int | None]:
    """What is wrong with JSON, and at which byte. That is None if the text ends too soon.

    The parser's own words do not name what Python and JavaScript write although JSON does not allow it.
    """
    view = memoryview(text)
    found = re.search(r"(?:JSON is malformed: )?(.*) \(byte ([0-9]+)\)", str(error))
    at = min(int(found[2]), len(view)) if found else len(view)
    start = max(at - 20, 0)
    for near in _NOT_JSON.finditer(bytes(view[start : at + 10])):
        if near["word"] and found and near.start() <= at - start <= near.end():
            return f"`{near[0].decode()}` is no JSON value, so have the source write null", start + near.start()
        if near["half"] and (found or near.end() < len(view) - start - 1) and near.start() <= at - start:
            return f"`{near[0].decode()}` is half of a character, such as an emoji cut in two", start + near.start()
    return (found[1], at) if found else ("it ends too soon" if "truncated" in str(error) else str(error), None)


def split_records(array: Bytes, place: str) -> tuple[dict[str, pa.Array], int]:
    """The columns of a JSON array of records, and the number of records."""
    try:
        joined, rows = _join_alike(array)
    except ValueError:  # The records differ in their fields, or are not all objects.
        joined, rows = _join_uneven(array)
    if not joined:
        return {}, rows
    # A page is small, so each call to Arrow counts: all the columns are split in one.
    whole = _SEPARATOR.join(map(_compact, joined.values()))
    values = pc.split_pattern(pa.array([whole], pa.binary()), _SEPARATOR).values.cast(pa.string())
    values = without(values, pc.equal(values, text("null")))
    check_nesting(values, place)
    return {name: values.slice(index * rows, rows) for index, name in enumerate(joined)}, rows


def _batch(array: Bytes, annotation: Annotation, place: str) -> pa.RecordBatch:
    try:
        columns, rows = split_records(array, place)
    except RecursionError:
        raise too_deep(place) from None
    except (UnicodeDecodeError, pa.ArrowInvalid):
        raise Failure(f"{place} has bytes that are not UTF-8. Set `encoding` under `from`.") from None
    except msgspec.DecodeError as error:
        problem = json_problem(array, error)[0]
        raise Failure(f"{place} is not a JSON array of records: {problem}. Check `records` and `format`.") from None
    return make_batch([(name, "json", values) for name, values in columns.items()], rows, annotation)


@lru_cache(maxsize=64)
def _layout(names: tuple[str, ...]) -> tuple[Callable[[Bytes], list[Any]], Sequence[Callable[[Any], Raw]]]:
    """Decoding into a struct takes half the time of decoding into dicts."""
    attributes = {f"f{index}": name for index, name in enumerate(names)}
    fields = [(attribute, Raw, _NULL) for attribute in attributes]
    record: Any = msgspec.defstruct("Record", fields, rename=attributes, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(list[record]).decode, [attrgetter(attribute) for attribute in attributes]


def _join_alike(array: Bytes) -> tuple[dict[str, bytes], int]:
    # Only the standard library reads the start of a document without going through the rest.
    head = bytes(memoryview(array)[:_HEAD]).decode(errors="replace").lstrip()[1:].lstrip()
    names = tuple(json.JSONDecoder().raw_decode(head)[0] if head.startswith("{") else ())
    check_width(len(names))
    decode, getters = _layout(names)
    records = decode(array)
    return {name: _SEPARATOR.join(map(get, records)) for name, get in zip(names, getters, strict=True)}, len(records)


def _join_uneven(array: Bytes) -> tuple[dict[str, bytes], int]:
    try:
        records = _OBJECTS.decode(array)
    except msgspec.ValidationError:
        records = [
            _OBJECT.decode(raw) if memoryview(raw)[0] == ord("{") else {"value": raw} for raw in _VALUES.decode(array)
        ]
    names = dict.fromkeys(chain.from_iterable(records))
    check_width(len(names))
    return {name: _SEPARATOR.join([record.get(name, _NULL) for record in records]) for name in names}, len(records)


def _compact(joined: bytes) -> bytes:
    """Indentation would swell a nested value, and break a line that holds it."""
    if b"\n" not in joined and b"\r" not in joined:
        return joined
    return _SEPARATOR.join([msgspec.json.format(value, indent=-1) for value in joined.split(_SEPARATOR)])


def _problem(line: bytes, place: str) -> str | None:
    try:
        line.decode()
        (_OBJECT if line.lstrip().startswith(b"{") else _VALUE).decode(line)
    except RecursionError:
        raise too_deep(place) from None
    except UnicodeDecodeError:
        return "the line has bytes that are not UTF-8 (see `encoding`)"
    except msgspec.DecodeError as error:
        return f"the line is not JSON: {json_problem(line, error)[0]}"
    return None


_TYPED: list[tuple[tuple[type, ...], pa.DataType]] = [
    ((float,), pa.float64()),
    ((bytes, bytearray, memoryview), pa.binary()),
    ((timedelta,), pa.duration("us")),
]


def python_batch(records: Sequence[Any], origin: Origin) -> pa.RecordBatch:
    rows = [record if isinstance(record, Mapping) else {"value": record} for record in records]
    names = dict.fromkeys(chain.from_iterable(rows))
    check_width(len(names))
    columns = []
    for name in names:
        try:
            columns.append((str(name), *_column([row.get(name) for row in rows], origin.place)))
        except RecursionError:
            raise too_deep(origin.place) from None
        except (TypeError, ValueError) as error:
            reason = "it has text that is not valid Unicode" if isinstance(error, UnicodeError) else error
            raise Failure(f"{origin.place}, column `{name}`: {reason}. Convert it in the source.") from None
    return make_batch(columns, len(rows), Annotation(origin))


def _column(values: list[Any], place: str) -> tuple[Form, pa.Array]:
    kinds = set(map(type, values)) - {NoneType}
    if kinds == {UUID}:
        return "typed", pa.array([value and value.bytes for value in values], pa.uuid())
    if kinds == {time} and not any(value and value.tzinfo for value in values):
        return "typed", pa.array(values, pa.time64("us"))
    if kinds == {int, float} and all(abs(value) <= 2**53 for value in values if type(value) is int):
        return "typed", pa.array(values, pa.float64())
    for classes, arrow_type in _TYPED:
        if kinds and all(issubclass(kind, classes) for kind in kinds):
            return "typed", pa.array(values, arrow_type)
    encoded = map(encode, values)
    raw = pa.array([None if value in (b"null", b"NaN") else value for value in encoded], pa.string())
    check_nesting(raw, place)
    return "json", raw
