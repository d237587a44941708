"""Rules for arrays and aggregates."""

from sqlglot import exp
from sqlglot.expressions import DType

from tidebook.components.dialects import DUCKDB, POSTGRES, SPARK, Dialect
from tidebook.components.functions.snippets import Snippet, fail_if, has_type, is_text, null_if_any_null, unsupported_on
from tidebook.components.syntax import Node
from tidebook.sql.trees import spark_array_agg

_IS_OUTSIDE = Snippet(
    duckdb=":n NOT BETWEEN 1 AND len(:x) AND :x IS NOT NULL",
    postgres=":n NOT BETWEEN 1 AND cardinality(:x) AND :x IS NOT NULL",
    spark=":n NOT BETWEEN 1 AND size(:x) AND :x IS NOT NULL",
)
_POSTGRES_ERROR = Snippet("CAST('index ' || :n || ' is outside an array of ' || cardinality(:x) AS INT)")
_SERIES = Snippet(
    postgres="ARRAY(SELECT generate_series(:start, :end, :step))",
    spark="IF((:end - :start) * :step < 0, slice(array(:start), 1, 0), sequence(:start, :end, :step))",
)
_CONTAINS = Snippet("CASE WHEN size(:items) > 0 THEN array_contains(:items, :x) ELSE FALSE END")
_FIRST = Snippet("(ARRAY_AGG(:x) FILTER (WHERE :x IS NOT NULL))[1]")


def _item(node: Node, dialect: Dialect) -> Node | None:
    """Translate a subscript. The databases count from 1, and do not fail on an index that is out of range."""
    if not isinstance(node, exp.Bracket) or len(node.expressions) != 1:
        return None
    items, index = node.this, node.expressions[0]
    if is_text(index) or has_type(items, DType.JSON, DType.STRUCT):
        return None
    place: Node = exp.cast(index + (1 - (node.args.get("offset") or 0)), "int")
    outside = _IS_OUTSIDE(dialect, x=items, n=place)
    if node.args.get("safe"):
        place = exp.case().when(outside, exp.null()).else_(place)
    elif dialect is POSTGRES:
        place = exp.case().when(outside, _POSTGRES_ERROR(dialect, x=items, n=index)).else_(place)
    else:
        place = fail_if(outside, "an index is outside its array", place, dialect)
    if dialect is SPARK:
        return exp.Anonymous(this="element_at", expressions=[items, place])
    return exp.Bracket(this=exp.paren(items), expressions=[place], offset=1)


def _arrays(node: Node, dialect: Dialect) -> Node | None:
    match node:
        case exp.GenerateSeries() if dialect in _SERIES:
            return _SERIES(dialect, start=node.args["start"], end=node.args["end"], step=node.args.get("step") or 1)
        case exp.ArrayConcat() if dialect is not SPARK:
            return null_if_any_null(node)
        case exp.In() if dialect is SPARK and (unnest := node.args.get("unnest")):
            return _CONTAINS(dialect, items=unnest.expressions[0], x=node.this)
    return None


def _aggregates(node: Node, dialect: Dialect) -> Node | None:
    is_plain = not isinstance(node.parent, exp.Window)
    match node:
        case exp.CountIf() if dialect is not SPARK:  # DuckDB's is null for no rows.
            return exp.Count(this=exp.case().when(node.this, "1"))
        case exp.AnyValue() if dialect is POSTGRES and is_plain:
            return _FIRST(dialect, x=node.this)
        case exp.GroupConcat(this=exp.Limit()) | exp.ArrayAgg(this=exp.Limit()) if dialect is not DUCKDB:
            raise unsupported_on("LIMIT inside an aggregate", dialect)
        case exp.ArrayAgg() if dialect is SPARK and is_plain and not isinstance(node.parent, exp.IgnoreNulls):
            return spark_array_agg(node.this, ignoring_nulls=False)
        case exp.IgnoreNulls(this=exp.ArrayAgg()) if dialect is SPARK and is_plain:
            return spark_array_agg(node.this.this, ignoring_nulls=True)
    return None


RULES = (_item, _arrays, _aggregates)
