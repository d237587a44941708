"""Helpers for the rules: SQL snippets for each dialect, and tests of operands."""

from sqlglot import exp

from tidebook.components.dialects import POSTGRES, Dialect
from tidebook.components.syntax import Node, Unsupported
from tidebook.sql.trees import fill_template


class Snippet:
    """A SQL expression with a `:name` for each operand. Keyword arguments override it for single dialects."""

    def __init__(self, default: str = "", **by_dialect: str) -> None:
        self._default, self._by_dialect = default, by_dialect

    def __contains__(self, dialect: Dialect) -> bool:
        return bool(self._default) or dialect.name in self._by_dialect

    def __call__(self, dialect: Dialect, **operands: Node | str | int) -> Node:
        nodes = {name: _parenthesized(exp.convert(operand)) for name, operand in operands.items()}
        return _parenthesized(fill_template(self._by_dialect.get(dialect.name, self._default), dialect.name, **nodes))


def _parenthesized(node: Node) -> Node:
    return (
        exp.Paren(this=node.copy()) if isinstance(node, exp.Binary | exp.Not | exp.Predicate | exp.AtTimeZone) else node
    )


_FAIL_IF = Snippet(
    "CASE WHEN :condition THEN error(:message) ELSE :x END",
    spark="CASE WHEN :condition THEN raise_error(:message) ELSE :x END",
)


def fail_if(condition: Node, message: str, value: Node, dialect: Dialect) -> Node:
    """An expression that gives the value, or fails if the condition holds. PostgreSQL has no function for this."""
    return _FAIL_IF(dialect, condition=condition, message=message, x=value)


# PostgreSQL has no function that raises an error, but it quotes the text of a cast that fails.
_POSTGRES_NON_NEGATIVE = Snippet("CASE WHEN :n < 0 THEN CAST(:message || :n AS INT) ELSE :n END")


def non_negative(number: Node, what: str, dialect: Dialect) -> Node:
    """An expression that gives the number, and fails as in BigQuery if it is negative."""
    if (constant := constant_integer(number)) is not None and constant >= 0:
        return number
    if dialect is POSTGRES:
        return _POSTGRES_NON_NEGATIVE(dialect, n=number, message=f"{what} cannot be negative, and is ")
    return fail_if(exp.paren(number) < 0, f"{what} cannot be negative", number, dialect)


def null_if_any_null(node: Node) -> Node:
    """Make a call give null if any of its arguments is null, where the database would ignore those."""
    nulls = (exp.paren(part).is_(exp.null()) for part in (node.this, *node.expressions))
    return exp.case().when(exp.or_(*nulls), exp.null()).else_(node)


def unsupported_on(what: str, dialect: Dialect) -> Unsupported:
    return Unsupported(f"{what} would not give BigQuery's result on {dialect.name}, so it is not run.")


def constant_text(node: Node | None) -> str | None:
    return node.name if node and (node.is_string or isinstance(node, exp.RawString)) else None


def constant_integer(node: Node | None) -> int | None:
    if isinstance(node, exp.Paren):
        return constant_integer(node.this)
    if isinstance(node, exp.Neg):
        return None if (value := constant_integer(node.this)) is None else -value
    is_integer = isinstance(node, exp.Literal) and node.is_number and node.name.isdigit() and len(node.name) < 20
    return int(node.name) if node and is_integer else None


def has_type(node: Node, *kinds: exp.DType) -> bool:
    """Whether a node is known to have one of these types. The types of most columns are not known."""
    return bool(node.type and node.type.this in kinds)


def is_text(node: Node) -> bool:
    return node.is_string or has_type(node, *exp.DataType.TEXT_TYPES)
