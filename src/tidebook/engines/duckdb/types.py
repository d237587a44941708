"""Maps between DuckDB's types and Arrow's."""

from typing import Any

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from tidebook.engines.values import is_span, plain
from tidebook.rows.embedded_duckdb import quote

_TYPES = [
    ('"NULL"', pa.null()),
    ("BOOLEAN", pa.bool_()),
    ("TINYINT", pa.int8()),
    ("SMALLINT", pa.int16()),
    ("INTEGER", pa.int32()),
    ("BIGINT", pa.int64()),
    ("UTINYINT", pa.uint8()),
    ("USMALLINT", pa.uint16()),
    ("UINTEGER", pa.uint32()),
    ("UBIGINT", pa.uint64()),
    ("FLOAT", pa.float32()),
    ("DOUBLE", pa.float64()),
    ("VARCHAR", pa.string()),
    ("BLOB", pa.binary()),
    ("JSON", pa.json_()),
    ("UUID", pa.uuid()),
    ("DATE", pa.date32()),
    ("TIME", pa.time64("us")),
    ("TIME_NS", pa.time64("ns")),
    ("TIMESTAMP", pa.timestamp("us")),
    ("TIMESTAMP_S", pa.timestamp("s")),
    ("TIMESTAMP_MS", pa.timestamp("ms")),
    ("TIMESTAMP_NS", pa.timestamp("ns")),
    ("TIMESTAMP WITH TIME ZONE", pa.timestamp("us", "UTC")),
    ("TIMESTAMPTZ_NS", pa.timestamp("ns", "UTC")),
    ("INTERVAL", pa.month_day_nano_interval()),
]
SIMPLE = {**dict(_TYPES), "HUGEINT": pa.decimal128(38, 0), "UHUGEINT": pa.decimal128(38, 0), "VARIANT": pa.json_()}
"""The Arrow type for each DuckDB type that has no parameters."""
_SQL = {str(kind): name for name, kind in _TYPES}


def arrow_type(kind: DuckDBPyType, *, nested: bool = False) -> pa.DataType:
    """The Arrow type for a DuckDB type. It is text for those that Arrow lacks, such as enums and times with a zone."""
    if (name := str(kind)) in SIMPLE:
        return pa.string() if nested and name == "UUID" else SIMPLE[name]
    if kind.id not in ("decimal", "list", "array", "struct", "map"):
        return pa.string()
    children: list[tuple[str, Any]] = list(kind.children)
    if kind.id == "decimal":
        return pa.decimal128(children[0][1], children[1][1])
    parts = [(name, arrow_type(child, nested=True)) for name, child in children if isinstance(child, DuckDBPyType)]
    if kind.id == "struct":
        return pa.struct([(name or f"v{place}", part) for place, (name, part) in enumerate(parts, 1)])
    return pa.map_(parts[0][1], parts[1][1]) if kind.id == "map" else pa.list_(parts[0][1])


def stored(kind: pa.DataType) -> pa.DataType:
    kind = plain(kind)
    if pa.types.is_decimal(kind):
        return pa.decimal128(min(kind.precision, 38), min(kind.scale, 38))
    if pa.types.is_list(kind):
        return pa.list_(stored(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(part.name, stored(part.type)) for part in kind]) if kind.num_fields else pa.json_()
    if pa.types.is_map(kind):
        return pa.map_(stored(kind.key_type), stored(kind.item_type))
    return pa.month_day_nano_interval() if is_span(kind) else kind


def type_sql(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_map(kind):
        return f"MAP({type_sql(kind.key_type)}, {type_sql(kind.item_type)})"
    if pa.types.is_list(kind):
        return f"{type_sql(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        parts = (f"{quote(part.name)} {type_sql(part.type)}" for part in kind)
        return f"STRUCT({', '.join(parts)})"
    return _SQL[str(kind)]
