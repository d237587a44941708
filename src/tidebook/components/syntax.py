"""The syntax tree of a procedure. The SQL and expressions inside its statements are sqlglot trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sqlglot import exp

from tidebook.errors import Failure

ERROR_MESSAGE = "@@error_message"
"""`@@error.message`, as one name."""
ROW_COUNT = "@@row_count"

Node: TypeAlias = exp.Expr
Body: TypeAlias = tuple["Statement", ...]


class Unsupported(Failure):
    """A component tried something that Tidebook does not allow. Its EXCEPTION block cannot catch this."""


@dataclass(frozen=True)
class Statement:
    """The base of all statements."""

    line: int


@dataclass(frozen=True)
class Declare(Statement):
    """DECLARE, with the type as `kind`."""

    names: tuple[str, ...]
    kind: str | None
    default: Node | None


@dataclass(frozen=True)
class Assign(Statement):
    """SET."""

    names: tuple[str, ...]
    value: Node


@dataclass(frozen=True)
class If(Statement):
    """IF. An ELSEIF is a nested `If` in `otherwise`."""

    condition: Node
    then: Body
    otherwise: Body


@dataclass(frozen=True)
class While(Statement):
    """WHILE … DO."""

    condition: Node
    body: Body


@dataclass(frozen=True)
class Block(Statement):
    """BEGIN … END, with the body of its EXCEPTION clause as `handler`."""

    body: Body
    handler: Body | None


@dataclass(frozen=True)
class Execute(Statement):
    """EXECUTE IMMEDIATE."""

    text: Node
    into: tuple[str, ...]
    using: tuple[tuple[str, Node], ...]


@dataclass(frozen=True)
class Raise(Statement):
    """RAISE. With no message, it raises the error that is being handled."""

    message: Node | None


@dataclass(frozen=True)
class Return(Statement):
    """RETURN."""


@dataclass(frozen=True)
class Plain(Statement):
    """A SQL statement that is not control flow."""

    tree: Node


class Procedure(NamedTuple):
    """A parsed source file."""

    file: str
    parameters: tuple[tuple[str, str], ...]
    """Names, in lower case, with their types."""
    body: Body


def assigned_variables(body: Body) -> Iterator[str]:
    """The variables that these statements may set."""
    for statement in body:
        match statement:
            case Assign(names=names) | Execute(into=names):
                yield from names
            case If():
                yield from assigned_variables(statement.then + statement.otherwise)
            case While():
                yield from assigned_variables(statement.body)
            case Block():
                yield from assigned_variables(statement.body + (statement.handler or ()))
