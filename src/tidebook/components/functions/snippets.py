"""What the rules share: expressions as each database writes them, and the types of their operands."""

from sqlglot import exp

from tidebook.components.dialects import Dialect
from tidebook.components.syntax import Node, Unsupported
from tidebook.sql.trees import fill_template


class Template:
    """An expression with a `:name` for each operand. The keywords give it for the databases that write it otherwise."""

    def __init__(self, usual: str = "", **by_dialect: str) -> None:
        self._usual, self._by_dialect = usual, by_dialect

    def __contains__(self, dialect: Dialect) -> bool:
        return bool(self._usual) or dialect.name in self._by_dialect

    def __call__(self, dialect: Dialect, **operands: Node | str | int) -> Node:
        nodes = {name: _whole(exp.convert(operand)) for name, operand in operands.items()}
        return _whole(fill_template(self._by_dialect.get(dialect.name, self._usual), dialect.name, **nodes))


def _whole(node: Node) -> Node:
    return (
        exp.Paren(this=node.copy()) if isinstance(node, exp.Binary | exp.Not | exp.Predicate | exp.AtTimeZone) else node
    )


_FAILING = Template(
    "CASE WHEN :bad THEN error(:message) ELSE :x END", spark="CASE WHEN :bad THEN raise_error(:message) ELSE :x END"
)


def unless(bad: Node, message: str, value: Node, dialect: Dialect) -> Node:
    """The value, or an error where the condition holds. Not for PostgreSQL, which has no function that raises one."""
    return _FAILING(dialect, bad=bad, message=message, x=value)


def unless_null(node: Node) -> Node:
    """A call that gives null if any of its arguments is null, where the database would pass over those."""
    nulls = (exp.paren(part).is_(exp.null()) for part in (node.this, *node.expressions))
    return exp.case().when(exp.or_(*nulls), exp.null()).else_(node)


def refusal(what: str, dialect: Dialect) -> Unsupported:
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
    """False where the statement does not show the type, as for most columns."""
    return bool(node.type and node.type.this in kinds)


def is_text(node: Node) -> bool:
    return node.is_string or has_type(node, *exp.DataType.TEXT_TYPES)
