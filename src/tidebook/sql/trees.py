"""Rewrites of sqlglot trees that are shared by the translation of components and the translation for Spark."""

from collections.abc import Callable, Mapping

import sqlglot
from sqlglot import exp

from tidebook.errors import Failure

_KEPT = "_tidebook_kept"


def rewrite_bottom_up(tree: exp.Expr, *rules: Callable[[exp.Expr], exp.Expr | None]) -> exp.Expr:
    """Apply the rules in turn to each node, leaves first. A rule returns the replacement, or None."""
    root = exp.Paren(this=tree)
    for node in reversed(list(tree.walk(bfs=False))):
        for rule in rules:
            if (new := rule(node)) is not None:
                node = node.replace(new)
    result: exp.Expr = root.this.pop()
    return result


def fill_template(template: str, dialect: str, **nodes: exp.Expr) -> exp.Expr:
    """Parse an expression, and put a copy of a node in the place of each `:name`."""
    tree = sqlglot.parse_one(template.replace(":", "hole_"), read=dialect)
    for column in list(tree.find_all(exp.Column)):
        node = nodes[column.name.removeprefix("hole_")].copy()
        needs_brackets = isinstance(node, exp.Binary) and isinstance(column.parent, exp.Binary)
        column.replace(exp.paren(node) if needs_brackets else node)
    return tree


def spark_array_agg(argument: exp.Expr, *, ignoring_nulls: bool) -> exp.Expr:
    """Translate `array_agg` for Spark, whose own version has no order and drops nulls.

    Each value is collected in a struct behind its sort keys, and the array of structs is sorted.
    """
    keys = argument.expressions if isinstance(argument, exp.Order) else []
    value = argument.this if keys else argument
    descending = {bool(key.args.get("desc")) for key in keys} or {False}
    if len(descending) > 1:
        raise Failure("On Spark, the order of an array must be all ascending or all descending.")
    is_ascending, is_distinct = not descending.pop(), isinstance(value, exp.Distinct)
    fields = []
    for key in keys:
        is_null = exp.paren(key.this).is_(exp.null())
        fields += [is_null.not_() if bool(key.args.get("nulls_first")) == is_ascending else is_null, key.this]
    fields.append(value.expressions[0] if is_distinct else value)
    named = [part for place, field in enumerate(fields) for part in (exp.Literal.string(f"f{place}"), field)]
    items = f"sort_array(collect_list(:row), {is_ascending})" if keys else "collect_list(:row)"
    items = f"{items}.f{len(fields) - 1}"
    items = f"array_distinct({items})" if is_distinct else items
    items = f"array_compact({items})" if ignoring_nulls else items
    row = exp.Anonymous(this="named_struct", expressions=named)
    return fill_template(f"CASE WHEN size({items}) > 0 THEN {items} END", "spark", row=row)


def filter_in_outer_query(select: exp.Select, condition: exp.Expr) -> None:
    """Apply a QUALIFY condition by wrapping the query in a subquery. sqlglot's own rewrite adds a column to `*`."""
    aliases = {one.alias.lower(): one.this for one in select.expressions if isinstance(one, exp.Alias)}
    hidden = {_KEPT: condition}
    for place, ordered in enumerate(getattr(select.args.get("order"), "expressions", ())):
        if select.args.get("distinct"):  # Then the order has only selected columns.
            for column in ordered.find_all(exp.Column):
                column.set("table", None)
        elif not _names_a_result(ordered.this, aliases):
            hidden[name := f"_tidebook_order_{place}"] = ordered.this
            ordered.set("this", exp.column(name))
    extra = (_without_aliases(value, aliases).as_(name) for name, value in hidden.items())
    inner = exp.Select(expressions=[*select.expressions, *extra])
    for key in ("from_", "joins", "laterals", "where", "group", "having", "windows"):
        inner.set(key, select.args.pop(key, None))
    select.set("expressions", [exp.Star(except_=[exp.column(name) for name in hidden])])
    select.from_(inner.subquery("q", copy=False), copy=False).where(exp.column(_KEPT), copy=False)


def _names_a_result(node: exp.Expr, aliases: Mapping[str, exp.Expr]) -> bool:
    is_alias = isinstance(node, exp.Column) and not node.table and node.name.lower() in aliases
    return is_alias or node.is_int or isinstance(node, exp.Var)


def _without_aliases(node: exp.Expr, aliases: Mapping[str, exp.Expr]) -> exp.Expr:
    whole = exp.paren(node)
    for column in list(whole.find_all(exp.Column)):
        if not column.table and column.name.lower() in aliases and not column.find_ancestor(exp.Window):
            column.replace(exp.paren(aliases[column.name.lower()]))
    return whole
