"""Columns that hold both a table's rows and its new ones. Columns are added and types widen, or the load stops."""

import pyarrow as pa

from tidebook.engines.columns import by_name, find
from tidebook.engines.spark.types import quote, stored, type_sql
from tidebook.engines.spark.work import Work
from tidebook.errors import Failure
from tidebook.rows.types import needs_value_check, type_name, widen


def holding_both(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    columns = by_name(old)
    for name, column in by_name(new).items():
        known = columns.get(name, column)
        kind = stored(column.type) if known.type == pa.string() else column.type  # Here JSON is kept as text.
        columns[name] = known.with_type(stored(widen(known.name, known.type, kind)))
    return pa.schema(columns.values())


def retyped(given: pa.Schema, wanted: pa.Schema) -> list[tuple[pa.Field, pa.DataType]]:
    """The columns that files of the given ones would hold in another type than is wanted."""
    pairs = ((column, find(wanted, column.name)) for column in given)
    return [(column, other.type) for column, other in pairs if other and type_sql(column.type) != type_sql(other.type)]


def check_values(work: Work, query: str, given: pa.Schema, wanted: pa.Schema) -> None:
    for column, kind in retyped(given, wanted):
        if not needs_value_check(column.type, kind):
            continue
        name, old, new = quote(column.name), type_sql(column.type), type_sql(kind)
        changes = f"not (try_cast(try_cast({name} as {new}) as {old}) <=> {name})"
        # Spark casts a struct's fields by position, whatever their names.
        if "struct<" in old or work.rows(f"select 1 from ({query}) where {changes} limit 1"):
            raise Failure(
                f"Column `{column.name}` has values of {type_name(column.type)} that would not survive as "
                f"{type_name(kind)}. Give it one type in every unit, then reload with `tidebook run JOB --full`."
            )
