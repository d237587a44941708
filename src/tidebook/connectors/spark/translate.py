"""From DuckDB's SQL to Spark's. sqlglot does most of it. Here is what it would leave to give other rows."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from tidebook.config.tables import TableName
from tidebook.errors import Failure

Node: TypeAlias = Any

_KEPT = "_tidebook_kept"
_ADVICE = "Rewrite it, or write Spark SQL and set `dialect: spark` on the compute."
# Spark cuts a fraction off. DuckDB rounds a decimal half up, and a double half to even.
_ROUNDED = """case
    when typeof(x) like 'decimal%' then cast(round(cast(x as decimal(38, 18))) as {kind})
    when typeof(x) in ('double', 'float') then cast(rint(cast(x as double)) as {kind})
    else cast(x as {kind}) end"""


def parse(sql: str, dialect: str) -> Node:
    """The statement as a tree that `write` turns into Spark SQL of the same meaning."""
    try:
        tree = sqlglot.parse_one(sql, read=dialect)
    except SqlglotError as error:
        found = error.errors[0] if isinstance(error, ParseError) and error.errors else None
        why = f"line {found['line']}, at `{found['highlight']}`" if found else str(error)
        raise Failure(f"The SQL cannot be read as {dialect}'s, for Spark to run: {why}.") from None
    for selected in tree.selects if isinstance(tree, exp.Select) and dialect != "spark" else ():
        if not isinstance(selected, exp.Alias | exp.Column | exp.Star):  # Or it would be named after its translation.
            selected.replace(exp.alias_(selected.copy(), selected.sql(dialect), quoted=True))
    root = exp.Paren(this=tree)
    for node in reversed(list(tree.walk(bfs=False))):
        if isinstance(node, exp.Select):
            _filter_outside(node)
        elif dialect != "spark" and (new := _as_in_duckdb(node)) is not None:
            node.replace(new)
    return root.this.pop()


def write(tree: Node) -> str:
    try:
        return str(tree.sql("spark", unsupported_level=ErrorLevel.IMMEDIATE, comments=False))
    except SqlglotError as error:
        raise Failure(f"The SQL cannot be translated for Spark: {str(error).rstrip('.')}. {_ADVICE}") from None


def redirect(tree: Node, source: Callable[[TableName], str | None]) -> Node:
    """Put what `source` gives in the place of each table. A name that it does not know is left to Spark's catalog."""
    replaced = set()
    for table in list(tree.find_all(exp.Table)):
        if not isinstance(table.this, exp.Identifier) or table.catalog or (not table.db and _is_cte(table)):
            continue
        if view := source(TableName(table.db, table.name)):
            replaced.add((table.db.lower(), table.name.lower()))
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this.copy()))
            table.set("this", exp.to_identifier(view))
            table.set("db", None)
    for column in tree.find_all(exp.Column):
        if column.db and (column.db.lower(), column.table.lower()) in replaced:
            column.set("db", None)
    return tree


def _is_cte(table: Node) -> bool:
    """In `with orders as (select … from orders)`, the second name is the table's."""
    node = table
    while parent := node.parent:
        if isinstance(parent, exp.With):
            visible = parent.expressions[: node.index + parent.recursive]
        else:
            visible = parent.ctes if isinstance(parent, exp.Query) and not isinstance(node, exp.With) else []
        if any(cte.alias.lower() == table.name.lower() for cte in visible):
            return True
        node = parent
    return False


def _as_in_duckdb(node: Node) -> Node | None:
    match node:
        case exp.Div() if not node.this.find(exp.Interval):
            return exp.Div(this=exp.cast(node.this, "double"), expression=node.expression)
        case exp.Avg() if not isinstance(node.this, exp.Distinct):
            return exp.Avg(this=exp.cast(node.this, "double"))
        case exp.Cast() if node.to.is_type("tinyint", "smallint", "int", "bigint") and not node.this.is_string:
            template = _ROUNDED.format(kind=node.to.sql("spark"))
            return _filled(
                template.replace("cast(", "try_cast(") if isinstance(node, exp.TryCast) else template, node.this
            )
        case exp.TimestampTrunc() | exp.DateTrunc() if not node.this.is_string:
            # Spark's result always has a zone. The branch that is never taken gives it one only if the input has.
            unit = node.text("unit").replace("'", "")
            return _filled(f"if(false, x, cast(date_trunc('{unit}', x) as timestamp_ntz))", node.this)
        case exp.DataType() if node.is_type("json", "uuid", "varchar", "char"):
            return exp.DataType.build("text")
        case exp.Table(this=exp.GenerateSeries() as series):
            name = (node.alias_column_names or ["range" if series.args.get("is_end_exclusive") else "generate_series"])[
                0
            ]
            return exp.select(exp.Explode(this=series).as_(name, quoted=True)).subquery(node.alias or None)
        case exp.RegexpReplace():
            return _replacement(node)
    return None


def _replacement(node: Node) -> Node:
    flags, replacement = node.args.get("modifiers"), node.args["replacement"]
    if not flags or flags.name != "g" or not replacement.is_string:
        raise Failure(
            "Spark's regexp_replace always replaces every match. Give it a plain replacement text and the option "
            "'g', or write Spark SQL and set `dialect: spark` on the compute."
        )
    text = re.sub(r"\\([0-9])", r"$\1", replacement.name.replace("$", r"\$"))
    return exp.Anonymous(this="regexp_replace", expressions=[node.this, node.expression, exp.Literal.string(text)])


def _filled(template: str, value: Node) -> Node:
    tree = sqlglot.parse_one(template, read="spark")
    for column in list(tree.find_all(exp.Column)):
        column.replace(value.copy())
    return tree


def _filter_outside(select: Node) -> None:
    """QUALIFY and DISTINCT ON. sqlglot's own rewriting of them adds a column to `*`."""
    distinct, order = select.args.get("distinct"), select.args.get("order")
    if distinct and (on := distinct.args.get("on")) and not select.args.get("qualify"):
        distinct.pop()
        by = on.expressions if isinstance(on, exp.Tuple) else [on]
        order = order.copy() if order else exp.Order(expressions=[one.copy() for one in by])
        condition = exp.Window(this=exp.RowNumber(), partition_by=by, order=order).eq(1)
    elif qualify := select.args.get("qualify"):
        condition = qualify.pop().this
    else:
        return
    aliases = {one.alias.lower(): one.this for one in select.expressions if isinstance(one, exp.Alias)}
    for literal in list(condition.find_all(exp.Literal)):
        if literal.is_int and isinstance(literal.parent, exp.Window | exp.Ordered) and distinct:
            literal.replace(select.expressions[int(literal.name) - 1].unalias().copy())
    for column in list(condition.find_all(exp.Column)):
        if not column.table and column.name.lower() in aliases and not column.find_ancestor(exp.Window):
            column.replace(exp.paren(aliases[column.name.lower()]))
    inner = exp.Select(expressions=[*select.expressions, exp.paren(condition).as_(_KEPT)])
    for key in ("from_", "joins", "laterals", "where", "group", "having", "windows"):
        inner.set(key, select.args.pop(key, None))
    select.set("expressions", [exp.Star(except_=[exp.column(_KEPT)])])
    select.from_(inner.subquery("q", copy=False), copy=False).where(exp.column(_KEPT), copy=False)
