"""Maps between PostgreSQL's types and Arrow's."""

import pyarrow as pa
from psycopg.postgres import types as registry

from tidebook.engines.columns import ANY_NUMBER, JSONB, customised, decimal, timestamp
from tidebook.engines.values import in_microseconds, is_span, plain, signed

_OWN = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "text": pa.string(),
    "bytea": pa.binary(),
    "json": pa.json_(),  # Not jsonb, which reorders keys and drops repeated ones.
    "uuid": pa.uuid(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_SQL = {str(kind): name for name, kind in _OWN.items()}
_HEADER = 4
_WIDEST = 76


def arrow_type(oid: int, modifier: int) -> pa.DataType:
    """The Arrow type for a type OID. It is text for those that Arrow lacks, such as intervals, ranges and enums."""
    if (info := registry.get(oid)) is None:
        return pa.string()
    kind = _OWN.get({"jsonb": "json"}.get(info.name, info.name), pa.string())
    if info.name == "numeric":
        precision, scale = divmod(modifier - _HEADER, 2**16)
        kind = decimal(precision, scale) if modifier >= 0 and scale <= precision <= _WIDEST else ANY_NUMBER
    elif pa.types.is_timestamp(kind) and 0 <= modifier < 6:
        kind = timestamp(modifier, kind.tz)
    if oid == info.array_oid:
        return pa.list_(kind) if _can_be_element(kind) else pa.json_()
    return kind


def result_column(name: str, oid: int, modifier: int) -> pa.Field:
    column = pa.field(name, arrow_type(oid, modifier))
    return customised(column, JSONB) if oid == registry[JSONB].oid else column


def oid_of(kind: pa.DataType) -> int | None:
    """The OID of the matching PostgreSQL type. None for a list, and for a type with no exact match."""
    name = "numeric" if pa.types.is_decimal(kind) else _SQL.get(str(kind))
    return registry[name].oid if name else None


def is_own(oid: int, modifier: int) -> bool:
    """Whether Tidebook would create this type for such values."""
    if (info := registry.get(oid)) is None:
        return False
    if oid == info.array_oid and not pa.types.is_list(arrow_type(oid, modifier)):
        return False
    return info.name == "numeric" or (info.name in _OWN and modifier in (-1, 6))


def stored(kind: pa.DataType) -> pa.DataType:
    kind = in_microseconds(signed(plain(kind)))
    if pa.types.is_list(kind) and not pa.types.is_nested(kind.value_type):
        return pa.list_(element) if _can_be_element(element := stored(kind.value_type)) else pa.json_()
    if pa.types.is_nested(kind):
        return pa.json_()
    return pa.string() if is_span(kind) else pa.int16() if kind == pa.int8() else kind


def type_sql(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return "numeric" if kind == ANY_NUMBER else f"numeric({kind.precision},{kind.scale})"
    if pa.types.is_list(kind):
        return f"{type_sql(kind.value_type)}[]"
    return "text" if pa.types.is_null(kind) else _SQL[str(plain(kind))]


def _can_be_element(kind: pa.DataType) -> bool:
    return not isinstance(kind, pa.BaseExtensionType) and kind not in (ANY_NUMBER, pa.null())
