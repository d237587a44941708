"""The statements of a procedure. SQL and expressions inside them are sqlglot's trees."""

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
    """What a component may not do here. Its own EXCEPTION block cannot catch this."""


@dataclass(frozen=True)
class Statement:
    line: int


@dataclass(frozen=True)
class Declare(Statement):
    names: tuple[str, ...]
    kind: str | None
    default: Node | None


@dataclass(frozen=True)
class Assign(Statement):
    names: tuple[str, ...]
    value: Node


@dataclass(frozen=True)
class If(Statement):
    condition: Node
    then: Body
    otherwise: Body


@dataclass(frozen=True)
class While(Statement):
    condition: Node
    body: Body


@dataclass(frozen=True)
class Block(Statement):
    body: Body
    handler: Body | None


@dataclass(frozen=True)
class Execute(Statement):
    text: Node
    into: tuple[str, ...]
    using: tuple[tuple[str, Node], ...]


@dataclass(frozen=True)
class Raise(Statement):
    message: Node | None


@dataclass(frozen=True)
class Return(Statement):
    pass


@dataclass(frozen=True)
class Plain(Statement):
    tree: Node


class Procedure(NamedTuple):
    file: str
    parameters: tuple[tuple[str, str], ...]
    """Names, in lower case, with their types."""
    body: Body


def assigned(body: Body) -> Iterator[str]:
    """The variables that these statements may set."""
    for statement in body:
        match statement:
            case Assign(names=names) | Execute(into=names):
                yield from names
            case If():
                yield from assigned(statement.then + statement.otherwise)
            case While():
                yield from assigned(statement.body)
            case Block():
                yield from assigned(statement.body + (statement.handler or ()))
