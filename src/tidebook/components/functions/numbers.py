"""Arithmetic. BigQuery's integers all have 64 bits, where the databases give a small literal 32."""

import operator
from collections.abc import Callable

from sqlglot import exp

from tidebook.components.dialects import DUCKDB, POSTGRES, SPARK, Dialect
from tidebook.components.functions.snippets import Template, constant_integer, refusal, unless, unless_null
from tidebook.components.syntax import Node

_OPERATORS: dict[type[Node], Callable[[int, int], int]] = {
    exp.Add: operator.add,
    exp.Sub: operator.sub,
    exp.Mul: operator.mul,
}
_MOST_DAYS = 4_000_000
_NARROW_ARGUMENTS: dict[type[Node], tuple[str, ...]] = {
    exp.Substring: ("start", "length"),
    exp.Left: ("expression",),
    exp.Right: ("expression",),
    exp.Pad: ("expression",),
    exp.Repeat: ("times",),
    exp.Round: ("decimals",),
    exp.DateFromParts: ("year", "month", "day"),
}

_SHIFTED_LEFT = Template("CASE WHEN :n > 63 THEN :x & 0 ELSE :x << :n END")
_SHIFTED_RIGHT = Template(
    "CASE WHEN :n > 63 THEN :x & 0 WHEN :n = 0 THEN :x ELSE ((:x >> 1) & 9223372036854775807) >> (:n - 1) END"
)
_EXACT = Template("CAST(CAST(:x AS TEXT) AS NUMERIC)")


def _integers(node: Node, dialect: Dialect) -> Node | None:
    if isinstance(node, exp.DataType) and node.is_type("tinyint", "smallint", "int"):
        return exp.DataType.build("bigint")
    if type(node) in _OPERATORS:
        left, right = constant_integer(node.this), constant_integer(node.expression)
        if left is not None and right is not None and abs(value := _OPERATORS[type(node)](left, right)) < 2**63:
            return exp.paren(exp.Literal.number(value)) if value < 0 else exp.Literal.number(value)
        for key, number in (("this", left), ("expression", right)):
            if number is not None and not _may_count_days(node, number):
                node.set(key, exp.cast(node.args[key], "bigint"))
    for key in _NARROW_ARGUMENTS.get(type(node), ()):
        if (argument := node.args.get(key)) and constant_integer(argument) is None:
            node.set(key, exp.cast(argument, "int"))
    return None


def _may_count_days(operation: Node, number: int) -> bool:
    """As in `day + 30` and `day - 7 * weeks`. Only 32 bits can be added to a date."""
    if not isinstance(operation, exp.Mul):
        return abs(number) < _MOST_DAYS
    outer = operation.parent
    while isinstance(outer, exp.Paren):
        outer = outer.parent
    return isinstance(outer, exp.Add | exp.Sub) and abs(number) <= 366


def _constant_columns(node: Node, dialect: Dialect) -> Node | None:
    """`0.0 AS score` would make a column with room for one digit, which rounds what an UPDATE puts there."""
    select = node.parent
    is_stored = isinstance(node, exp.Alias) and select and isinstance(select.parent, exp.Create)
    if (
        is_stored
        and (value := node.this.unnest()).is_number
        and not any(part.meta.get("exact") for part in value.walk())
    ):
        node.set("this", exp.cast(value, "double" if constant_integer(value) is None else "bigint"))
    return None


def _bits(node: Node, dialect: Dialect) -> Node | None:
    match node:
        case exp.BitwiseLeftShift() | exp.BitwiseRightShift():
            shifted = _SHIFTED_LEFT if isinstance(node, exp.BitwiseLeftShift) else _SHIFTED_RIGHT
            return shifted(dialect, x=exp.cast(node.this, "bigint"), n=exp.cast(node.expression, "int"))
        case exp.BitwiseCount():
            node.set("this", exp.cast(node.this, "bigint"))
        case exp.SafeAdd() | exp.SafeSubtract() | exp.SafeMultiply():
            for key in ("this", "expression"):
                if constant_integer(node.args[key]) is not None:
                    node.set(key, exp.cast(node.args[key], "bigint"))
    return None


def _mathematics(node: Node, dialect: Dialect) -> Node | None:
    match node:
        case exp.Div() if dialect is DUCKDB and not (node.expression.is_number and node.expression.to_py()):
            is_zero = exp.paren(node.expression).eq(0).and_(exp.paren(node.this).is_(exp.null()).not_())
            return unless(is_zero, "division by zero", node, dialect)
        case exp.Div() | exp.SafeDivide() if dialect is SPARK:  # It would keep six places of `100.0 * a / b`.
            node.set("this", exp.cast(node.this, "double"))
        case exp.Ln() | exp.Log() if dialect is not POSTGRES:
            number = exp.paren(node.args.get("expression") or node.this)
            return unless(number <= 0, "logarithm of a number that is not positive", node, dialect)
        case exp.Sqrt() if dialect is not POSTGRES:
            return unless(exp.paren(node.this) < 0, "square root of a negative number", node, dialect)
        case exp.Round() if dialect is POSTGRES:  # It has no places for a float, and would round a half to even.
            if "EVEN" in node.text("truncate").upper():
                raise refusal("ROUND_HALF_EVEN", dialect)
            node.set("this", _EXACT(dialect, x=node.this))
        case exp.Greatest() | exp.Least():
            node.set("ignore_nulls", True)  # Or sqlglot would add its own test, on DuckDB only.
            return unless_null(node)
    return None


RULES = (_integers, _constant_columns, _bits, _mathematics)
