"""Building queries over the rows that a check, or one side of a reconciliation, examines."""

import re
from collections.abc import Sequence

import pyarrow as pa

from tidebook.config.checks import Examined
from tidebook.engines.columns import INSTANT, find
from tidebook.engines.session import Session
from tidebook.engines.user_sql import prepare_user_expression, prepare_user_sql
from tidebook.errors import Failure, suggest
from tidebook.planning.units import Window
from tidebook.rows.types import is_text
from tidebook.sources.table.source import dated_within
from tidebook.sql.statements import only_query
from tidebook.task import Task
from tidebook.templates import Sql

_OF_ONE_COLUMN = re.compile(r"(min|max|sum)\(\s*(\w+)\s*\)", re.IGNORECASE)


class ExaminedRows:
    """A table or query, limited to the unit's window if it has a `time_column`."""

    def __init__(self, task: Task, session: Session, config: Examined) -> None:
        self.session, self.zone = session, task.project.zone_of(task.job)
        self._task, known = task, None
        if config.table:
            advice = "If another job loads it, name that in `needs`."
            table, known = session.require_table(config.table.render(task.scope), advice)
            self.name, self._relation = f"{config.connection}: {table}", session.table_sql(table)
        else:
            assert config.sql
            query = prepare_user_sql(session, only_query(self._marked(config.sql), session.dialect))
            self.name, self._relation = f"{config.connection}: query", f"({query}\n) q"
        self._columns = session.describe(self._relation, known)
        self._is_table = known is not None
        names = list(map(session.quote, self._columns.names))
        by_value = list(map(session.ordered, names, self._columns.types))
        if by_value != names:  # SQLite's decimals are text, in which 10 is less than 9.
            listed = ", ".join(f"{value} as {name}" for value, name in zip(by_value, names, strict=True))
            alias = session.quote(table.name if config.table else "q")
            self._relation = f"(select {listed} from {self._relation}) {alias}"
        dated_by = config.time_column and self.column("time_column", config.time_column)
        self._in_unit = self.within(dated_by, task.unit.window) if dated_by else "1 = 1"

    def _marked(self, template: Sql) -> str:
        return template.render_marked(self._task.scope, self.session.dialect, self._task.sql_zone)

    def expression(self, template: Sql) -> str:
        """Render a rule or a metric as the SQL to run."""
        return prepare_user_expression(self.session, self._marked(template).strip(), self._relation)

    def column(self, setting: str, name: str) -> pa.Field:
        """Look up the column that the key `setting` names. Raises Failure if there is none."""
        if (column := self._find(name)) is None:
            hint = " To use an expression, name it in a query under `sql`." * ("(" in name)
            raise Failure(
                f"`{setting}` names `{name}`, which {self.name} lacks.{hint or suggest(name, self._columns.names)}"
            )
        return column

    def _find(self, name: str) -> pa.Field | None:
        return self._columns.field(name) if self._columns.names.count(name) == 1 else find(self._columns, name)

    def aggregate(self, sql: str) -> tuple[str, pa.Field | None]:
        """The SQL to run for a metric, and the column that has the type of its result, if that is known."""
        if not (match := _OF_ONE_COLUMN.fullmatch(sql)) or (column := self._find(match[2])) is None:
            return f"({sql}\n)", None
        if match[1].lower() != "sum":
            return sql, column
        exact = self.session.exact_sum(match[2], column.type)
        return (exact, column) if exact else (sql, None)

    def within(self, column: pa.Field, window: Window) -> str:
        """The condition that a column's value lies in a window."""
        return dated_within(self.session, self._relation, column, window, self.zone)

    def select(self, selected: Sequence[str], where: str = "1 = 1", by: Sequence[pa.Field] = (), rest: str = "") -> str:
        """Build a query over the unit's rows. The `by` columns come first in its result."""
        names = [self.session.quote(column.name) for column in by]
        texts = (name for name, column in zip(names, by, strict=True) if is_text(column.type))
        exact = filter(None, map(self.session.bytewise, texts))
        listed = ", ".join(
            f"{expression}\n as {column_alias(place)}" for place, expression in enumerate([*names, *selected])
        )
        grouping = f"group by {', '.join([*names, *exact])}" if by else ""
        query = f"select {listed} from {self._relation} where {self._in_unit} and {where} {grouping} {rest}"
        return only_query(query, self.session.dialect)

    def result_schema(self, columns: Sequence[pa.Field | None]) -> pa.Schema | None:
        """The types of a result that holds values of these columns. The types that a driver reports can lose a zone."""
        typed = ((place, column) for place, column in enumerate(columns) if column)
        fields = [
            column.with_name(column_alias(place)) for place, column in typed if self._is_table or column.type == INSTANT
        ]
        return pa.schema(fields) if fields else None


def column_alias(place: int) -> str:
    """The name that `ExaminedRows.select` gives to a column of its result."""
    return f"tidebook_{place}"
