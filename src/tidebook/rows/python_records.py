"""Python records as columns. Values are read as their JSON would be, except those that JSON cannot hold."""

from collections.abc import Mapping, Sequence
from datetime import time, timedelta
from itertools import chain
from types import NoneType
from typing import Any
from uuid import UUID

import pyarrow as pa

from tidebook.errors import Failure
from tidebook.rows.batches import Annotation, Form, Origin, check_width, make_batch
from tidebook.rows.json_values import check_nesting, encode, too_deep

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
