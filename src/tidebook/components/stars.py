"""`* EXCEPT`, `* REPLACE` and QUALIFY, which PostgreSQL lacks."""

from sqlglot import exp

from tidebook.components.dialects import POSTGRES, SPARK
from tidebook.components.engine import Engine
from tidebook.components.syntax import Node, Unsupported
from tidebook.sql.references import visible_ctes
from tidebook.sql.trees import filter_outside


def expand_stars(tree: Node, engine: Engine) -> Node:
    if engine.dialect in (POSTGRES, SPARK):
        for select in [select for select in tree.find_all(exp.Select) if select.args.get("qualify")]:
            filter_outside(select, select.args["qualify"].pop().this)
    if engine.dialect is POSTGRES:
        for number, subquery in enumerate(tree.find_all(exp.Subquery)):
            if isinstance(subquery.parent, exp.From | exp.Join) and not subquery.alias:  # It needs one before 16.
                subquery.set("alias", exp.TableAlias(this=exp.to_identifier(f"_{number}")))
        _expand(tree, engine)
    return tree


def standalone(place: Node, query: exp.Select) -> exp.Select:
    """A query under the common table expressions that can be seen from a place in a statement."""
    if ctes := visible_ctes(place, recursive=False):
        query.set("with_", exp.With(expressions=[*(cte.copy() for cte in ctes), *query.ctes]))
    return query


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
