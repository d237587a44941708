"""Which expressions of a MySQL statement are instants: `timestamp` columns, Tidebook's own in UTC, and the clock.

The server cannot say, since it reports Tidebook's columns as plain `datetime`. So columns are traced to their tables.
"""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import pyarrow as pa
import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from tidebook.config.tables import TableName
from tidebook.engines.columns import INSTANT, find
from tidebook.engines.database import Database
from tidebook.sql.lexer import lexer_for
from tidebook.sql.references import find_cte, query_sources
from tidebook.templates.sql_comparisons import Edit, apply_edits, comparisons, marked_times

Node: TypeAlias = Any

MYSQL = lexer_for("mysql")
_WALL_CLOCK = pa.timestamp("us")
_NOW = {"now", "sysdate", "current_timestamp", "localtime", "localtimestamp", "from_unixtime"}
PART_OF_NOW = {"curdate": "date", "current_date": "date", "curtime": "time", "current_time": "time"}
_NEED_BRACKETS = {"now", "sysdate", "from_unixtime", "curdate", "curtime"}
_PASSING_ON = (
    *(exp.Paren, exp.Alias, exp.Window, exp.Subquery, exp.Min, exp.Max, exp.AnyValue, exp.Nullif),
    *(exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue, exp.DateAdd, exp.DateSub),
)


class Statement:
    """What is known of the times in one statement from `Sql.render_marked`."""

    def __init__(self, database: Database, sql: str) -> None:
        self._database, self._sql = database, sql
        self._tables: dict[TableName, pa.Schema | None] = {}
        self._clocks = {edit.start: edit for edit in _clock_readings(sql)}
        self._times = {literal.start: (literal, time) for literal, time in marked_times(sql, MYSQL)}
        self._compared = [range(one.start, one.end) for one in comparisons(sql, MYSQL)]
        # The parser tells where a name stands, but not where a call does. So each becomes a name of the same length.
        named = (*self._clocks.values(), *(literal for literal, _ in self._times.values()))
        text = apply_edits(sql, (edit._replace(text="_" * (edit.end - edit.start)) for edit in named))
        try:
            self._tree: Node = sqlglot.parse_one(re.sub(r"(?i)^(\s*)replace\b", r"\1insert ", text), read="mysql")
        except SqlglotError:
            self._tree = None

    def operand_type(self, operand: Edit) -> pa.DataType:
        """Whatever is neither an instant nor text can be compared with a `datetime`."""
        inside = (column for column in self._columns() if operand.start <= start_of(column) < operand.end)
        kinds = [self._type(side) for side in map(self._side_of_comparison, inside) if side]
        return next((kind for kind in kinds if kind in (INSTANT, pa.string())), _WALL_CLOCK)

    def gives_instant(self, name: str) -> bool:
        return bool(self._tree and self._output_type(self._tree, name) == INSTANT)

    def _columns(self) -> list[Node]:
        found = self._tree.find_all(exp.Column) if self._tree else ()
        return [column for column in found if isinstance(column.this, exp.Identifier) and "start" in column.this.meta]

    def _side_of_comparison(self, node: Node) -> Node:
        """The expression around a column that is compared with a marked time."""
        while node.parent:
            if isinstance(node.parent, exp.Predicate) and any(
                map(self._is_compared_time, node.parent.iter_expressions())
            ):
                return node
            node = node.parent
        return None

    def _is_compared_time(self, node: Node) -> bool:
        while isinstance(node, exp.Add | exp.Sub):
            node = node.this
        start = start_of(node) if isinstance(node, exp.Column) else -1
        return start in self._times and any(start in comparison for comparison in self._compared)

    def _type(self, node: Node) -> pa.DataType | None:
        """INSTANT, text, or None for anything else."""
        if isinstance(node, exp.Column):
            if clock := self._clocks.get(start_of(node)):
                return INSTANT if called(clock) in _NOW else None
            return self._column_type(node)
        kinds = {self._type(value) for value in passed_on(node) if not isinstance(value, exp.Null)}
        return kinds.pop() if len(kinds) == 1 else None

    def _column_type(self, column: Node) -> pa.DataType | None:
        query = column
        while query := query.find_ancestor(exp.Select, exp.Update, exp.Delete, exp.Insert):
            for source in query_sources(query, column.table):
                if (kind := self._source_type(source, column.name)) is not False:
                    return kind
            for item in query.expressions if isinstance(query, exp.Select) and not column.table else ():
                if item.alias.lower() == column.name.lower() and not any(node is column for node in item.walk()):
                    return self._type(item)
        return None

    def _source_type(self, source: Node, name: str) -> Any:
        """False if it has no such column."""
        if not isinstance(source, exp.Table):
            return self._output_type(source.this, name, source.alias_column_names)
        if cte := find_cte(source, recursive=False):
            return self._output_type(cte.this, name, cte.alias_column_names)
        if (column := find(self._columns_of(source), name)) is None:
            return False
        return INSTANT if getattr(column.type, "tz", None) else column.type if column.type == pa.string() else None

    def _output_type(self, query: Node, name: str, renamed: list[str] | None = None) -> Any:
        while isinstance(query, exp.Subquery | exp.SetOperation):
            query = query.this
        if not isinstance(query, exp.Select):
            return False
        for item, given in zip(query.expressions, renamed or (), strict=False):
            if given.lower() == name.lower():
                return self._type(item)
        for item in query.expressions:
            if item.alias_or_name.lower() == name.lower():
                return self._type(item)
            for source in query_sources(query, item.text("table")) if item.is_star else ():
                if (kind := self._source_type(source, name)) is not False:
                    return kind
        return False

    def _columns_of(self, table: Node) -> pa.Schema | None:
        if (name := TableName(table.db, table.name)) not in self._tables:
            self._tables[name] = self._database.columns(name) if table.name and table.name.lower() != "dual" else None
        return self._tables[name]


def start_of(column: Node) -> int:
    return int(column.parts[0].meta.get("start", -1))


def called(call: Edit) -> str:
    return call.text.partition("(")[0].strip().lower()


def _clock_readings(sql: str) -> Iterator[Edit]:
    """The calls whose result depends on the session's zone."""
    tokens = (token for token in MYSQL.tokens(sql) if token.kind != "comment")
    for kind, text, end in tokens:
        if kind != "word" or text.lower() not in (*_NOW, *PART_OF_NOW):
            continue
        start, depth = end - len(text), 0
        if sql[end:].lstrip().startswith("("):
            for token in tokens:
                depth, end = depth + (token.text == "(") - (token.text == ")"), token.end
                if token.text == ")" and not depth:
                    break
        elif text.lower() in _NEED_BRACKETS:
            continue
        yield Edit(start, end, sql[start:end])


def passed_on(node: Node) -> list[Node]:
    """The expressions one of which, perhaps moved by an interval, is the node's value."""
    match node:
        case exp.Coalesce() | exp.Greatest() | exp.Least():
            return [node.this, *node.expressions]
        case exp.Case():
            return [*node.args["ifs"], *filter(None, [node.args.get("default")])]
        case exp.If():
            return list(filter(None, (node.args.get("true"), node.args.get("false"))))
        case exp.Add() | exp.Sub():
            return [node.this] if isinstance(node.expression, exp.Interval) else []
        case exp.Select():
            is_scalar = isinstance(node.parent, exp.Subquery) and not isinstance(
                node.parent.parent, exp.From | exp.Join
            )
            return node.expressions[:1] if is_scalar else []
    return [node.this] if isinstance(node, _PASSING_ON) else []
