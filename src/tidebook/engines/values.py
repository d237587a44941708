"""Converts values to a column's type before they are written, so that the database never rounds or cuts one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tidebook.engines.columns import TIME_UNITS, native_type
from tidebook.errors import Failure
from tidebook.rows.inference.columns import convert
from tidebook.rows.inference.scalars import iso_span
from tidebook.rows.types import is_bytes, is_list, is_text, standard

_JSON = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def plain(kind: pa.DataType) -> pa.DataType:
    """Normalize a type like `standard`, and further to the one binary type and one list type that databases have."""
    kind = standard(kind)
    return pa.binary() if is_bytes(kind) else pa.list_(plain(kind.value_type)) if is_list(kind) else kind


def is_span(kind: pa.DataType) -> bool:
    """Whether the type is a duration or an interval."""
    return bool(pa.types.is_duration(kind) or pa.types.is_interval(kind))


def signed(kind: pa.DataType) -> pa.DataType:
    """The signed type that holds an unsigned one, for databases with no unsigned integers."""
    if not pa.types.is_unsigned_integer(kind):
        return kind
    return {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}[kind.bit_width]


def in_microseconds(kind: pa.DataType) -> pa.DataType:
    """Limit a time type to microseconds, for databases with no finer one. A value with nanoseconds is then refused."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else kind


def is_bounded(column: pa.Field) -> bool:
    """Whether the column has a length or precision to which the database would silently cut or round a value."""
    return bool(_longest(column)) or _places(column) is not None


def _places(column: pa.Field) -> int | None:
    """The decimal places of a column's seconds, if it has fewer than six."""
    if not _has_seconds(column.type):
        return None
    found = re.match(r"\w+\((\d)\)", native_type(column))
    places = int(found[1]) if found else 3 * TIME_UNITS.index(column.type.unit)
    return places if places < 6 else None


def _has_seconds(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_time(kind))


def _longest(column: pa.Field) -> int | None:
    found = re.fullmatch(r"character varying\((\d+)\)", native_type(column))
    return int(found[1]) if found else None


def check_fits(column: pa.Field, values: pa.Array) -> None:
    """Raise Failure if a bounded column would cut or round any of the values."""
    name = column.name
    if (longest := _longest(column)) and is_text(values.type):
        if (length := pc.max(pc.utf8_length(values)).as_py() or 0) > longest:
            raise Failure(
                f"Column `{name}` is varchar({longest}), and a value has {length:,} characters, spaces included. "
                "Widen the column, or shorten the value with `derive`."
            )
    elif (places := _places(column)) is not None and _has_seconds(values.type) and _is_finer(values, places):
        cut = f"{name} - to_microseconds(microsecond({name}) % {10 ** (6 - places)})"
        if not places and pa.types.is_timestamp(values.type):
            cut = f"date_trunc('second', {name})"
        raise Failure(
            f"Column `{name}` keeps seconds to {places} decimal places, and a value has more. Give the column a "
            f'precision of 6, or drop the rest with `derive: {{{name}: "{cut}"}}`.'
        )


def _is_finer(times: pa.Array, places: int) -> bool:
    step = pa.scalar(10 ** max(0, 3 * TIME_UNITS.index(times.type.unit) - places), pa.int64())
    ticks = times.view(pa.int64() if times.type.bit_width == 64 else pa.int32())
    return bool(pc.not_equal(pc.multiply(pc.divide(ticks, step), step), ticks).true_count)


def conformed(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Convert batches to the names and types of `schema`. Columns are matched by position."""
    for batch in batches:
        pairs = zip(schema, batch.columns, strict=True)
        yield pa.record_batch([conform(column.name, array, column.type) for column, array in pairs], schema=schema)


def conform(name: str, array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert a column's values to a type. Raises Failure if any value would change."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if kind == pa.json_() and pa.types.is_nested(array.type):
        values = array.to_pylist(maps_as_pydicts="strict")
        return pa.array([None if value is None else to_json(value) for value in values], kind)
    if is_span(array.type):
        spans = _spans(array)
        return pa.array([span and iso_span(*span) for span in spans] if is_text(kind) else spans, kind)
    return convert(name, array, kind)


def to_json(value: Any) -> str:
    return _JSON.encode(value).decode()


def _spans(array: pa.Array) -> list[Any]:
    """Durations or intervals as tuples of months, days and nanoseconds."""
    if pa.types.is_interval(array.type):
        return list(array.to_pylist())
    factor = 1000 ** ("ns", "us", "ms", "s").index(array.type.unit)
    return [None if count is None else (0, 0, count * factor) for count in array.cast(pa.int64()).to_pylist()]
