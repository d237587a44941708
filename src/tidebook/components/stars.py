"""`* EXCEPT`, `* REPLACE` and QUALIFY, which PostgreSQL lacks."""

from sqlglot import exp

from tidebook.components.dialects import POSTGRES, SPARK
from tidebook.components.engine import Engine
from tidebook.components.syntax import Node, Unsupported

_KEPT = "_tidebook_kept"


def expand_stars(tree: Node, engine: Engine) -> Node:
    if engine.dialect is SPARK:  # sqlglot's own rewriting would add a column to `*`.
        for select in [select for select in tree.find_all(exp.Select) if select.args.get("qualify")]:
            _qualify_outside(select)
    if engine.dialect is not POSTGRES:
        return tree
    for number, subquery in enumerate(tree.find_all(exp.Subquery)):
        if isinstance(subquery.parent, exp.From | exp.Join) and not subquery.alias:  # Before version 16 it needs one.
            subquery.set("alias", exp.TableAlias(this=exp.to_identifier(f"_{number}")))
    for select in [select for select in tree.find_all(exp.Select) if select.args.get("qualify")]:
        _qualify_outside(select)
    _expand(tree, engine)
    return tree


def standalone(place: Node, query: exp.Select) -> exp.Select:
    """A query under the common table expressions that can be seen from a place in a statement."""
    node = place
    while parent := node.parent:
        if isinstance(parent, exp.With):
            ctes = parent.expressions[: node.index]
        else:
            ctes = parent.ctes if isinstance(parent, exp.Query) and not isinstance(node, exp.With) else []
        if ctes:
            query.set("with_", exp.With(expressions=[*(cte.copy() for cte in ctes), *query.ctes]))
        node = parent
    return query


def _qualify_outside(select: exp.Select) -> None:
    condition = select.args["qualify"].pop().this
    aliases = {one.alias: one.this for one in select.expressions if isinstance(one, exp.Alias)}
    for column in list(condition.find_all(exp.Column)):
        if not column.table and column.name in aliases and not column.find_ancestor(exp.Window):
            column.replace(exp.paren(aliases[column.name]))
    inner = exp.Select(expressions=[*select.expressions, exp.paren(condition).as_(_KEPT)])
    for key in ("from_", "joins", "where", "group", "having", "windows"):
        inner.set(key, select.args.pop(key, None))
    select.set("expressions", [exp.Star(except_=[exp.column(_KEPT)])])
    select.from_(inner.subquery("q", copy=False), copy=False).where(exp.column(_KEPT), copy=False)


def _expand(node: Node, engine: Engine) -> None:
    """From the inside out, since the columns of a query can be asked for only when PostgreSQL can read it."""
    for child in sorted(node.iter_expressions(), key=lambda child: not isinstance(child, exp.With)):
        _expand(child, engine)
    for one in list(node.expressions) if isinstance(node, exp.Select) else ():
        star = one.this if isinstance(one, exp.Column) else one
        if not isinstance(star, exp.Star) or not any(star.args.values()):
            continue
        if star.args.get("rename") or star.args.get("ilike"):
            raise Unsupported("PostgreSQL has nothing like `* RENAME` or `* LIKE`. List the columns.")
        prefix = f"{one.args['table'].sql('postgres')}." if isinstance(one, exp.Column) else ""
        probe = exp.Select(expressions=[exp.var(f"{prefix}*")])
        for key in ("with_", "from_", "joins"):
            probe.set(key, node.copy().args.get(key))
        without = [column.name.lower() for column in star.args.get("except_") or ()]
        replaced = {new.alias.lower(): new.this.sql("postgres") for new in star.args.get("replace") or ()}
        query = standalone(node, probe).sql("postgres", comments=False)
        one.replace(exp.var(engine.select_list(query, prefix, without, replaced)))
