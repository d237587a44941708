"""Turns JSON records and Python records into batches of columns.

JSON values stay raw, so no number is rounded before its type is known. Python values are treated as their JSON would
be, except for those that JSON cannot represent.
"""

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
"""The number of bytes that are searched for the first record."""

_NOT_JSON = re.compile(
    rb"(?P<word>-?\b(nan|inf|infinity|none|undefined)\b)|\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f]\w\w)",
    re.IGNORECASE,
)
"""Common invalid JSON. Escaped backslashes and whole surrogate pairs are matched only to skip them."""

_VALUE = msgspec.json.Decoder(Raw)
_VALUES = msgspec.json.Decoder(list[Raw])
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_OBJECTS = msgspec.json.Decoder(list[dict[str, Raw]])


def json_batch(array: Bytes, origin: Origin) -> pa.RecordBatch:
    """Make a batch from a JSON array of records."""
    return _batch(array, Annotation(origin), origin.place)


def json_lines_batch(chunk: Bytes, origin: Origin) -> pa.RecordBatch:
    """Make a batch from whole JSON Lines. Blank lines are skipped, and invalid ones become rejects."""
    lines = bytes(chunk).removesuffix(b"\n").split(b"\n")
    try:
        if len(_VALUE.decode_lines(chunk)) == len(lines):
            return _batch(b"[%b]" % b",".join(lines), Annotation(origin), origin.place)
    except (msgspec.DecodeError, RecursionError, Failure):
        pass  # Parsing line by line finds the bad ones.
    records: list[bytes] = []
    numbers, unparsed = [], {}
    for index, line in enumerate(lines):
        if line.strip():
            if problem := _line_problem(line, origin.place):
                unparsed[len(records)] = readable(line.rstrip(b"\r")), problem
            records.append(b"{}" if problem else line)
            numbers.append(origin.number(index))
    annotation = Annotation(origin._replace(numbers=pa.array(numbers, pa.int64())), unparsed=unparsed)
    return _batch(b"[%b]" % b",".join(records), annotation, origin.place)


def json_problem(text: Bytes, error: Exception) -> tuple[str, int | None]:
    """Describe a JSON syntax error, and return its byte offset, or None if the text is truncated.

    It names `NaN`, `undefined` and lone surrogates, which the parser's own message does not.
    """
    view = memoryview(text)
    found = re.search(r"(?:JSON is malformed: )?(.*) \(byte ([0-9]+)\)", str(error))
    at = min(int(found[2]), len(view)) if found else len(view)
    start = max(at - 20, 0)
    for near in _NOT_JSON.finditer(bytes(view[start : at + 10])):
        if near["word"] and found and near.start() <= at - start <= near.end():
            return f"`{near[0].decode()}` is not valid JSON, so make the source write null", start + near.start()
        if near["half"] and (found or near.end() < len(view) - start - 1) and near.start() <= at - start:
            return f"`{near[0].decode()}` is half of a character, such as an emoji cut in two", start + near.start()
    return (found[1], at) if found else ("it ends too soon" if "truncated" in str(error) else str(error), None)


def split_records(array: Bytes, place: str) -> tuple[dict[str, pa.Array], int]:
    """Split a JSON array of records into columns of raw values. Also return the number of records."""
    try:
        joined, rows = _join_uniform(array)
    except ValueError:  # The records differ in their fields, or are not all objects.
        joined, rows = _join_mixed(array)
    if not joined:
        return {}, rows
    # Pages are small, so the cost of each Arrow call matters: all columns are split in one call.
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
def _record_decoder(names: tuple[str, ...]) -> tuple[Callable[[Bytes], list[Any]], Sequence[Callable[[Any], Raw]]]:
    """Build a struct decoder for these fields, which is twice as fast as decoding into dicts."""
    attributes = {f"f{index}": name for index, name in enumerate(names)}
    fields = [(attribute, Raw, _NULL) for attribute in attributes]
    record: Any = msgspec.defstruct("Record", fields, rename=attributes, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(list[record]).decode, [attrgetter(attribute) for attribute in attributes]


def _join_uniform(array: Bytes) -> tuple[dict[str, bytes], int]:
    """Join each field's raw values. Raises ValueError unless all records have only the first one's fields."""
    # Only the standard library reads the start of a document without going through the rest.
    head = bytes(memoryview(array)[:_HEAD]).decode(errors="replace").lstrip()[1:].lstrip()
    names = tuple(json.JSONDecoder().raw_decode(head)[0] if head.startswith("{") else ())
    check_width(len(names))
    decode, getters = _record_decoder(names)
    records = decode(array)
    return {name: _SEPARATOR.join(map(get, records)) for name, get in zip(names, getters, strict=True)}, len(records)


def _join_mixed(array: Bytes) -> tuple[dict[str, bytes], int]:
    """Join each field's raw values, for any records. One that is not an object goes into the column `value`."""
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
    """Remove indentation, which would enlarge nested values and put line breaks in them."""
    if b"\n" not in joined and b"\r" not in joined:
        return joined
    return _SEPARATOR.join([msgspec.json.format(value, indent=-1) for value in joined.split(_SEPARATOR)])


def _line_problem(line: bytes, place: str) -> str | None:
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
    """Make a batch from Python records. One that is not a mapping goes into the column `value`."""
    rows = [record if isinstance(record, Mapping) else {"value": record} for record in records]
    names = dict.fromkeys(chain.from_iterable(rows))
    check_width(len(names))
    columns = []
    for name in names:
        try:
            columns.append((str(name), *_python_column([row.get(name) for row in rows], origin.place)))
        except RecursionError:
            raise too_deep(origin.place) from None
        except (TypeError, ValueError) as error:
            reason = "it has text that is not valid Unicode" if isinstance(error, UnicodeError) else error
            raise Failure(f"{origin.place}, column `{name}`: {reason}. Convert it in the source.") from None
    return make_batch(columns, len(rows), Annotation(origin))


def _python_column(values: list[Any], place: str) -> tuple[Form, pa.Array]:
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
