"""From BigQuery's SQL to another database's. sqlglot does most of it, and `functions` what it leaves wrong."""

from functools import partial
from itertools import islice

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types

from tidebook.components.dialects import BIGQUERY, POSTGRES, SPARK, Dialect
from tidebook.components.engine import Engine
from tidebook.components.functions import RULES
from tidebook.components.parser import describe_sqlglot_error
from tidebook.components.syntax import Node, Unsupported
from tidebook.sql.references import visible_ctes
from tidebook.sql.trees import filter_in_outer_query, rewrite_bottom_up

_MOST_NODES = 10_000


def translate(tree: Node, engine: Engine) -> list[str]:
    """The statements that do in the engine's dialect what this one, whose tables are redirected, does in BigQuery."""
    dialect = engine.dialect
    if isinstance(tree, exp.Alter) and tree.find(exp.AlterSet):
        return []  # SET OPTIONS: expiry and labels.
    if isinstance(tree, exp.Create):
        # Likewise, with partitioning and clustering. None of them changes a row.
        for constraint in [found.parent for found in tree.this.find_all(exp.Properties) if found.parent]:
            constraint.pop()
        tree.set("properties", exp.Properties(expressions=[exp.TemporaryProperty()]))
    tree = expand_stars(rewrite(tree, dialect), engine)
    if isinstance(tree, exp.Create) and tree.expression and engine.is_live:
        inner = [write(standalone(select, select.copy()), dialect) for select in tree.expression.find_all(exp.Select)]
        engine.check_names(write(tree.expression, dialect), inner)
    return replacing(tree, dialect)


def rewrite(tree: Node, dialect: Dialect) -> Node:
    if dialect is BIGQUERY:
        return tree
    return rewrite_bottom_up(annotate_types(tree, dialect="bigquery"), partial(_rewritten, dialect=dialect))


def _rewritten(node: Node, dialect: Dialect) -> Node | None:
    for rule in (_names, *RULES):
        if (new := rule(node, dialect)) is not None:
            if next(islice(new.walk(), _MOST_NODES, None), None):  # A rule may repeat an operand, at every level.
                raise Unsupported("An expression is nested too deeply to translate. Work out its parts in a subquery.")
            new.type, new.meta["written"] = node.type, type(node)
            return new
    return None


def _names(node: Node, dialect: Dialect) -> Node | None:
    match node:
        case exp.Dot(expression=exp.Anonymous()):
            raise Unsupported(
                f"The function {node.expression.name} is defined outside the component, so it is not here."
            )
        case exp.Identifier() if dialect is POSTGRES:
            if len(node.name.encode()) > (dialect.longest_name or 0):
                raise Unsupported(f"PostgreSQL would cut the name `{node.name}` at 63 bytes. Choose a shorter one.")
            return exp.to_identifier(node.name.lower(), quoted=True)
    return None


def replacing(tree: Node, dialect: Dialect) -> list[str]:
    """CREATE OR REPLACE TABLE, where there is none. The old table goes last, as the new one may be made from it."""
    if dialect.replaces_tables or not (isinstance(tree, exp.Create) and tree.kind == "TABLE" and tree.args["replace"]):
        return [write(tree, dialect)]
    tree.set("replace", False)
    table = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    old = table.copy()
    table.set("this", exp.to_identifier("_tidebook_new"))
    new = table.copy()
    for one in (old, new) if tree.find(exp.TemporaryProperty) else ():
        one.set("db", exp.to_identifier(dialect.temporary_schema))
    return [
        write(tree, dialect),
        f"DROP TABLE IF EXISTS {write(old, dialect)}",
        f"ALTER TABLE {write(new, dialect)} RENAME TO {write(old.this, dialect)}",
    ]


def write(tree: Node, dialect: Dialect) -> str:
    try:
        return tree.sql(dialect.name, unsupported_level=ErrorLevel.IMMEDIATE, comments=False)
    except SqlglotError as error:
        raise Unsupported(
            f"The statement cannot be translated to {dialect.name}: {describe_sqlglot_error(error)}"
        ) from None


def expand_stars(tree: Node, engine: Engine) -> Node:
    if engine.dialect in (POSTGRES, SPARK):
        for select in [select for select in tree.find_all(exp.Select) if select.args.get("qualify")]:
            filter_in_outer_query(select, select.args["qualify"].pop().this)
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
