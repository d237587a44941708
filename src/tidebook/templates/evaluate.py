"""Evaluating a template's expressions. Errors are ValueErrors, and the template adds where they happened."""

from tidebook.errors import Failure, suggest
from tidebook.templates import methods, operators
from tidebook.templates.scope import Scope, Undefined
from tidebook.templates.tree import Node, paths
from tidebook.templates.values import Time, Value, as_integer, as_text, as_time, describe


def evaluate(node: Node, scope: Scope) -> Value:
    match node:
        case Node("constant", value):
            return value
        case Node("name", str(name)):
            return scope.lookup(name)
        case Node("encrypted", str(ciphertext)):
            return scope.secrets.decrypt(ciphertext)
        case Node("member", str(name), (Node("name", "env"),)):
            return _env(name, scope)
        case Node("index", _, (Node("name", "env"), variable)):
            return _env(as_text(evaluate(variable, scope)), scope)
        case Node("elvis" | "ternary" | "logical"):
            return _choose(node, scope)
    result = _combine(node, [evaluate(operand, scope) for operand in node.operands], scope)
    if isinstance(result, str):
        for origin in _sliced_env_variables(node):
            scope.secrets.add(result, origin)
    return result


def _env(name: str, scope: Scope) -> str:
    try:
        return scope.secrets.env(name)
    except Failure as error:
        scope.secrets.find_env(name)  # Raises again if the cause is an unreadable file, which `?:` must not hide.
        raise Undefined(str(error)) from None


def _sliced_env_variables(node: Node) -> list[str | None]:
    """The environment variables whose text a method or range derives from. None for one with a computed name."""
    if node.kind not in ("member", "call", "index", "range"):
        return []
    return [name[1] if name[1:] else None for name, _ in paths(node.operands[0]) if name[0] == "env"]


def _choose(node: Node, scope: Scope) -> Value:
    """Evaluate an operator that short-circuits: `?:`, `? :`, `&&` or `||`."""
    first, second, *third = node.operands
    if node.kind == "elvis":
        try:
            value = evaluate(first, scope)
        except Undefined:
            value = None
        return value or evaluate(second, scope)
    holds = operators.truth(evaluate(first, scope))
    if node.kind == "ternary":
        return evaluate(second if holds else third[0], scope)
    return holds if holds == (node.value == "||") else operators.truth(evaluate(second, scope))


def _combine(node: Node, values: list[Value], scope: Scope) -> Value:
    """Evaluate a node whose operands have been evaluated."""
    match node.kind, values:
        case "member", [target]:
            return _member(target, str(node.value), scope)
        case "index", [dict() | None as target, key]:
            return _member(target, as_text(key), scope)
        case "index", [target, index]:
            items = _sequence(target)
            return items[_position(as_integer(index), items)]
        case "range", [target, first, last]:
            return _range(_sequence(target), as_integer(first), as_integer(last), exclusive=node.value == "..<")
        case "call", [target, *arguments]:
            return methods.call(str(node.value), target, arguments, scope.zone)
        case "unary", [operand]:
            return not operators.truth(operand) if node.value == "!" else operators.calculate("-", 0, operand)
        case "binary", [left, right]:
            return operators.apply(node, left, right, scope.zone)
    return values


def _member(target: Value, name: str, scope: Scope) -> Value:
    if isinstance(target, dict):
        if name not in target:
            raise Undefined(f"there is no field `{name}`.{suggest(name, target)}")
        return target[name]
    if target is None:
        raise Undefined(f"null has no field `{name}`. Give a default with `?:`.")
    if name in methods.TIME_PROPERTIES:
        return methods.TIME_PROPERTIES[name](as_time(target, scope.zone))
    if name in methods.METHODS:
        raise ValueError(f"`{name}` is a method. Write `.{name}()`.")
    hint = suggest(name, methods.TIME_PROPERTIES) if isinstance(target, Time) else ""
    raise ValueError(f"{describe(target)} has no field `{name}`.{hint}")


def _sequence(value: Value) -> str | list[Value]:
    if isinstance(value, dict):
        raise ValueError("a record has no positions. Name one of its fields.")
    return value if isinstance(value, list) else as_text(value)


def _position(index: int, items: str | list[Value]) -> int:
    if not -len(items) <= index < len(items):
        raise Undefined(f"position {index} is outside {describe(items)}, whose size is {len(items)}.")
    return index % len(items)


def _range(items: str | list[Value], first: int, last: int, *, exclusive: bool) -> Value:
    if exclusive and first == last:
        return items[:0]
    start, end = _position(first, items), _position(last - exclusive, items)
    if start > end:
        raise ValueError(f"the range runs backwards in {describe(items)}. Put the lower position first.")
    return items[start : end + 1]
