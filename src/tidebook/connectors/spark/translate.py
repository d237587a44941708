"""From DuckDB's SQL to Spark's. sqlglot does most of it. Here is what it would leave to give other rows."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from tidebook.config.tables import TableName
from tidebook.connectors.sql_trees import filled, filter_outside, names_cte, rewritten
from tidebook.errors import Failure

Node: TypeAlias = Any

_ADVICE = "Rewrite it, or write Spark SQL and set `dialect: spark` on the compute."
# Spark cuts a fraction off. DuckDB rounds a decimal half up, and a double half to even.
_ROUNDED = """case
    when typeof(:x) like 'decimal%' then cast(round(cast(:x as decimal(38, 18))) as {kind})
    when typeof(:x) in ('double', 'float') then cast(rint(cast(:x as double)) as {kind})
    else cast(:x as {kind}) end"""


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
    return rewritten(tree, _without_qualify, *([] if dialect == "spark" else [_as_in_duckdb]))


def write(tree: Node) -> str:
    try:
        return str(tree.sql("spark", unsupported_level=ErrorLevel.IMMEDIATE, comments=False))
    except SqlglotError as error:
        raise Failure(f"The SQL cannot be translated for Spark: {str(error).rstrip('.')}. {_ADVICE}") from None


def redirect(tree: Node, source: Callable[[TableName], str | None]) -> Node:
    """Put what `source` gives in the place of each table. A name that it does not know is left to Spark's catalog."""
    replaced = set()
    for table in list(tree.find_all(exp.Table)):
        if not isinstance(table.this, exp.Identifier) or table.catalog or names_cte(table):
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


def _as_in_duckdb(node: Node) -> Node | None:
    match node:
        case exp.Div() if not node.this.find(exp.Interval):
            return exp.Div(this=exp.cast(node.this, "double"), expression=node.expression)
        case exp.Avg() if not isinstance(node.this, exp.Distinct):
            return exp.Avg(this=exp.cast(node.this, "double"))
        case exp.Cast() if node.to.is_type("tinyint", "smallint", "int", "bigint") and not node.this.is_string:
            template = _ROUNDED.format(kind=node.to.sql("spark"))
            if isinstance(node, exp.TryCast):
                template = template.replace("cast(", "try_cast(")
            return filled(template, "spark", x=node.this)
        case exp.TimestampTrunc() | exp.DateTrunc() if not node.this.is_string:
            # Spark's result always has a zone. The branch that is never taken gives it one only if the input has.
            unit = node.text("unit").replace("'", "")
            return filled(f"if(false, :x, cast(date_trunc('{unit}', :x) as timestamp_ntz))", "spark", x=node.this)
        case exp.DataType() if node.is_type("json", "uuid", "varchar", "char"):
            return exp.DataType.build("text")
        case exp.Table(this=exp.GenerateSeries() as series):
            function = "range" if series.args.get("is_end_exclusive") else "generate_series"
            name = next(iter(node.alias_column_names), function)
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


def _without_qualify(select: Node) -> None:
    """DISTINCT ON goes the same way, as a filter on each row's number."""
    if not isinstance(select, exp.Select):
        return
    distinct, order = select.args.get("distinct"), select.args.get("order")
    if qualify := select.args.get("qualify"):
        filter_outside(select, qualify.pop().this)
    elif distinct and (on := distinct.args.get("on")):
        distinct.pop()
        by = on.expressions if isinstance(on, exp.Tuple) else [on]
        order = order.copy() if order else exp.Order(expressions=[one.copy() for one in by])
        window = exp.Window(this=exp.RowNumber(), partition_by=by, order=order)
        for literal in list(window.find_all(exp.Literal)):
            if literal.is_int and isinstance(literal.parent, exp.Window | exp.Ordered):
                literal.replace(select.expressions[int(literal.name) - 1].unalias().copy())
        filter_outside(select, window.eq(1))
