"""The types that ORC and Delta Lake have. A value of any other is stored in a wider one, or as its exact text."""

import pyarrow as pa

from tidebook.errors import Failure
from tidebook.formats.spelling import as_text

_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20, 0)}
_KEPT = (
    pa.types.is_boolean,
    pa.types.is_signed_integer,
    pa.types.is_float32,
    pa.types.is_float64,
    pa.types.is_decimal128,
    pa.types.is_date32,
)


def portable_schema(schema: pa.Schema, time_unit: str | None = None) -> pa.Schema:
    return pa.schema([(field.name, _portable(field.type, time_unit) or pa.string()) for field in schema])


def portable_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            columns.append((as_text(column) if field.type == pa.string() else column).cast(field.type))
        except pa.ArrowInvalid as error:
            raise Failure(f"Column `{field.name}` cannot be stored exactly: {error}. Cast it under `derive`.") from None
    return pa.record_batch(columns, schema)


def _portable(kind: pa.DataType, time_unit: str | None) -> pa.DataType | None:
    if any(is_kept(kind) for is_kept in _KEPT):
        return kind
    if pa.types.is_unsigned_integer(kind):
        return _SIGNED[kind]
    if pa.types.is_timestamp(kind):
        return pa.timestamp(time_unit or kind.unit, kind.tz and "UTC")
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pa.string()
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = _portable(kind.value_type, time_unit)
        return pa.list_(item) if item else None
    if pa.types.is_struct(kind):
        fields = [(field.name, _portable(field.type, time_unit)) for field in kind]
        return pa.struct(fields) if fields and all(inner for _, inner in fields) else None
    return None
