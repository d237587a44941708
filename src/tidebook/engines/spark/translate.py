"""Translates DuckDB's SQL to Spark's with sqlglot. The rules in `functions` correct what that gets wrong."""

from collections.abc import Callable
from typing import Any, TypeAlias

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from tidebook.config.tables import TableName
from tidebook.engines.spark.functions import ADVICE, RULES
from tidebook.errors import Failure
from tidebook.sql.references import tables_read, tables_written
from tidebook.sql.trees import filter_in_outer_query, rewrite_bottom_up

Node: TypeAlias = Any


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
    return rewrite_bottom_up(tree, _without_qualify, *(() if dialect == "spark" else RULES))


def write(tree: Node) -> str:
    try:
        return str(tree.sql("spark", unsupported_level=ErrorLevel.IMMEDIATE, comments=False))
    except SqlglotError as error:
        raise Failure(f"The SQL cannot be translated for Spark: {str(error).rstrip('.')}. {ADVICE}") from None


def replace_tables(tree: Node, source: Callable[[TableName], str | None]) -> Node:
    """Replace each table with the view that `source` gives. Names that it does not know are left to Spark's catalog."""
    replaced = set()
    for table in (*tables_written(tree), *tables_read(tree)):
        if not isinstance(table.this, exp.Identifier) or table.catalog:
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


def _without_qualify(select: Node) -> None:
    """Rewrite QUALIFY and DISTINCT ON as filters in an outer query."""
    if not isinstance(select, exp.Select):
        return
    distinct, order = select.args.get("distinct"), select.args.get("order")
    if qualify := select.args.get("qualify"):
        filter_in_outer_query(select, qualify.pop().this)
    elif distinct and (on := distinct.args.get("on")):
        distinct.pop()
        by = on.expressions if isinstance(on, exp.Tuple) else [on]
        order = order.copy() if order else exp.Order(expressions=[one.copy() for one in by])
        window = exp.Window(this=exp.RowNumber(), partition_by=by, order=order)
        for literal in list(window.find_all(exp.Literal)):
            if literal.is_int and isinstance(literal.parent, exp.Window | exp.Ordered):
                literal.replace(select.expressions[int(literal.name) - 1].unalias().copy())
        filter_in_outer_query(select, window.eq(1))
