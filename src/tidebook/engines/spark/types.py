"""Types, names, literals and checksums in Spark SQL. Everywhere else, schemas are Arrow's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from tidebook.config.shaping import OWN_COLUMNS
from tidebook.engines.values import in_microseconds, is_span, plain, signed
from tidebook.errors import Failure, needs_extra
from tidebook.receipts import Tally
from tidebook.rows.types import is_list
from tidebook.sql.lexer import lexer_for

_NAMES = {
    pa.null(): "string",  # Files have no type for a column that has had no value yet.
    pa.bool_(): "boolean",
    pa.int8(): "tinyint",
    pa.int16(): "smallint",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp_ntz",
    pa.timestamp("us", "UTC"): "timestamp_ltz",
    pa.duration("us"): "interval day to second",
}


def stored(kind: pa.DataType) -> pa.DataType:
    """The type in which Spark keeps such values. Those it has no type for, such as JSON or a UUID, become text."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.string()
    kind = in_microseconds(signed(plain(kind)))
    if is_list(kind):
        return pa.list_(_inner(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _inner(field.type)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(_inner(kind.key_type), _inner(kind.item_type))
    if pa.types.is_duration(kind):
        return pa.duration("us")
    too_long = pa.types.is_decimal(kind) and kind.precision > 38
    return pa.string() if pa.types.is_time(kind) or is_span(kind) or too_long else kind


def _inner(kind: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_null(kind) else stored(kind)


def type_sql(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_list(kind):
        return f"array<{type_sql(kind.value_type)}>"
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(f'{quote(field.name)}: {type_sql(field.type)}' for field in kind)}>"
    if pa.types.is_map(kind):
        return f"map<{type_sql(kind.key_type)}, {type_sql(kind.item_type)}>"
    return _NAMES[kind]


def columns_sql(columns: pa.Schema) -> str:
    return ", ".join(f"{quote(column.name)} {type_sql(column.type)}" for column in columns)


def select_as(given: pa.Schema, wanted: pa.Schema) -> str:
    """A select list that gives rows the wanted columns, matched by name, with nulls for those that they lack."""
    has = {column.name.lower() for column in given if not pa.types.is_null(column.type)}
    return ", ".join(
        f"cast({quote(name) if name.lower() in has else 'null'} as {type_sql(kind)}) as {quote(name)}"
        for name, kind in zip(wanted.names, wanted.types, strict=True)
    )


def from_spark(schema: Any) -> pa.Schema:
    from pyspark.sql.pandas.types import to_arrow_type

    columns = []
    for field in schema:
        try:
            kind = to_arrow_type(field.dataType, timezone="UTC")
        except TypeError:
            kind = None
        if kind is None or "variant" in field.dataType.typeName() or getattr(kind, "unit", "") == "ns":
            raise Failure(f"Column `{field.name}` is {field.dataType.simpleString()}. Cast it to text or a number.")
        columns.append((field.name, stored(kind)))
    return pa.schema(columns)


def to_json(columns: pa.Schema) -> dict[str, Any]:
    """The schema in Spark's JSON format, with which other programs can read the table's folder."""
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(columns, prefer_timestamp_ntz=True).jsonValue()


def from_json(schema: dict[str, Any]) -> pa.Schema:
    with needs_extra("spark", "Spark"):
        from pyspark.sql.types import StructType

    return from_spark(StructType.fromJson(schema))


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def quote_all(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def literal(text: str) -> str:
    return lexer_for("spark").string(text)


def check_distinct(names: Sequence[str]) -> None:
    """Refuse a result in which two columns have one name."""
    for name, count in Counter(map(str.lower, names)).items():
        if count > 1:
            raise Failure(f"The query gives {count} columns the name `{name}`. Rename them with `as`.")


def checksum_sql(columns: pa.Schema) -> str:
    """An aggregate over rows with these columns, whose value `tally_of` takes.

    It hashes each row as JSON without its nulls, so a new column changes no earlier checksum.
    """
    names = sorted({name.lower() for name in columns.names} - OWN_COLUMNS)
    time = literal("yyyy-MM-dd HH:mm:ss.SSSSSS")
    options = f"'ignoreNullFields', 'true', 'timeZone', 'UTC', 'timestampFormat', {time}, 'timestampNTZFormat', {time}"
    row = f"to_json(struct({', '.join(f'{quote(name)} as {quote(name)}' for name in names)}), map({options}))"
    return f"sum(cast(xxhash64({row if names else 0}) as decimal(38, 0)))"


def tally_of(rows: int, total: int | None) -> Tally:
    """Spark's checksums add and subtract like all others, under a tag of their own."""
    return Tally(rows, f"spark1:{int(total or 0) % 2**64:016x}")
