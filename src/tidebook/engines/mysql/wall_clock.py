"""Running a statement in a time zone on MySQL and MariaDB, whose sessions always stay in UTC.

A session's zone would not do: many servers have no zone tables, and none converts the `datetime` columns in which
Tidebook keeps instants. So the statement is changed. An instant stays as it is where it is only passed on or compared
with another instant. Anywhere else, as in `date(sold)`, it is moved to the wall clock of the job's zone.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo

import sqlglot
from sqlglot import exp

from tidebook.engines.columns import INSTANT
from tidebook.engines.database import Database
from tidebook.engines.mysql.instants import (
    MYSQL,
    PART_OF_NOW,
    Node,
    Statement,
    called,
    passed_on,
    start_of,
)
from tidebook.errors import Failure
from tidebook.sql.references import tables_read, tables_written
from tidebook.templates.sql_comparisons import Edit, apply_edits
from tidebook.times import DAY, SECOND, parse_time, to_datetime, to_instant

_BLIND_TO_ZONES = (exp.Ordered, exp.Group, exp.Is, exp.Count, exp.Distinct, exp.Window, exp.Select, exp.Union)
_TAKING_UTC = {"convert_tz", "convert_timezone", "unix_timestamp"}
_YEARS = (datetime(1900, 1, 1), datetime(2100, 1, 1))
_EPOCH_SECONDS = 62_167_219_200
"""What `to_seconds` gives for 1970."""
_WAY_OUT = "Or set `sql_timezone: UTC` on the job, and convert times yourself."


def localized(database: Database, sql: str, zone: ZoneInfo) -> str:
    """The statement as it must be written to mean in UTC what it would mean in `zone`."""
    return _Rewriter(database, sql).rewritten(zone)


class _Rewriter(Statement):
    def rewritten(self, zone: ZoneInfo) -> str:
        if self._tree is None:
            self._refuse_unread(zone)
            return self._sql
        if isinstance(self._tree, exp.Alter) or (isinstance(self._tree, exp.Create) and not self._tree.expression):
            return self._sql
        self._check_views(zone)
        edits = list(self._stored_as_instants(zone))
        for column in self._columns():
            clock = self._clocks.get(start := start_of(column))
            place = clock or Edit(start, end := column.this.meta["end"] + 1, self._sql[start:end])
            if clock and (part := PART_OF_NOW.get(called(clock))):
                edits.append(clock._replace(text=f"{part}({_on_wall_clock('now()', zone)})"))
            elif self._type(column) == INSTANT and not self._stays_instant(column):
                if clock and _has_pattern(clock):
                    raise Failure(
                        f"In {zone}, write from_unixtime(x, pattern) as date_format(from_unixtime(x), pattern)."
                    )
                edits.append(place._replace(text=_on_wall_clock(place.text, zone)))
        return apply_edits(self._sql, edits)

    # Where an instant stays one

    def _stays_instant(self, node: Node) -> bool:
        while _passes_on(node.parent, node):
            if self._type(node.parent) != INSTANT:
                return False
            node = node.parent
        parent = node.parent
        for target, value in self._assignments():
            if node is target or node is value:
                return node is target or self._is_instant_target(target)
        if isinstance(parent, exp.Predicate) and not isinstance(parent, exp.Is | exp.Like):
            return all(
                self._type(side) == INSTANT or self._is_compared_time(side) for side in parent.iter_expressions()
            )
        if isinstance(parent, exp.Select) and isinstance(self._tree, exp.Create) and parent is self._tree.expression:
            return isinstance(node.unalias(), exp.Column) and start_of(node.unalias()) not in self._clocks
        return isinstance(parent, _BLIND_TO_ZONES) or _function_name(parent) in _TAKING_UTC

    def _assignments(self) -> Iterator[tuple[Node, Node]]:
        """Each column that an `insert` or `update` writes, with its value."""
        for clause in self._tree.find_all(exp.Update, exp.OnConflict):
            yield from ((one.this, one.expression) for one in clause.expressions if isinstance(one, exp.EQ))
        if isinstance(self._tree, exp.Insert) and (given := self._tree.expression):
            table = self._tree.find(exp.Table)
            listed = [name.name for name in self._tree.this.expressions]
            names = listed or getattr(self._columns_of(table), "names", [])
            for row in given.expressions if isinstance(given, exp.Values) else _branches(given):
                if not any(value.is_star for value in row.expressions):
                    yield from zip(names, row.expressions, strict=False)

    def _is_instant_target(self, target: Node) -> bool:
        kind = self._source_type(self._tree.find(exp.Table), target) if isinstance(target, str) else self._type(target)
        return bool(kind == INSTANT)

    def _stored_as_instants(self, zone: ZoneInfo) -> Iterator[Edit]:
        """A wall clock that is written to a column of instants must be moved the other way."""
        for target, value in self._assignments():
            value = value.unalias()
            is_own = isinstance(value, exp.Null | exp.Var) or _function_name(value) in (
                "values",
                "utc_timestamp",
                *_TAKING_UTC,
            )
            if is_own or not self._is_instant_target(target) or self._type(value) == INSTANT:
                continue
            if isinstance(value, exp.Column) and start_of(value) in self._times:
                literal, time = self._times[start_of(value)]
                yield literal._replace(text=self._database.literal(to_datetime(time.instant)))
            elif value.is_string and re.fullmatch(r"\d{4}-\d\d-\d\d[ T:.\d]*", value.name):
                moment = to_datetime(to_instant(parse_time(value.name), zone))
                yield Edit(value.meta["start"], value.meta["end"] + 1, self._database.literal(moment))
            else:
                raise Failure(
                    f"Column `{getattr(target, 'name', target)}` holds times in UTC, and its value is in {zone}. "
                    f"Put convert_tz(…, OFFSET, '+00:00') round the value. {_WAY_OUT}"
                )

    # What cannot be changed

    def _check_views(self, zone: ZoneInfo) -> None:
        tables = [*tables_written(self._tree), *tables_read(self._tree)]
        names = {table.name for table in tables}
        views = "select table_name, view_definition from information_schema.views where table_schema in (database(), "
        schemas = ", ".join(self._database.literal(table.db) for table in tables)
        for name, query in (
            self._database.fetch(f"{views}{schemas}) and {self._database.among('table_name', names)}") if names else ()
        ):
            if query and localized(self._database, query, zone) != query:
                raise Failure(
                    f"The view `{name}` works out dates or times in UTC, and the job runs in {zone}. "
                    f"Put the view's query into the job. {_WAY_OUT}"
                )

    def _refuse_unread(self, zone: ZoneInfo) -> None:
        words = {text.strip("`") for _, text, _ in MYSQL.tokens(self._sql.lower().replace(".", " "))}
        among = self._database.among
        if self._clocks or self._database.fetch(
            f"select 1 from information_schema.columns where {among('lower(table_name)', words)} and "
            f"{among('lower(column_name)', words)} and (data_type = 'timestamp' or column_comment = 'Tidebook: UTC')"
        ):
            raise Failure(
                f"The statement uses times that {self._database.label} keeps in UTC, and its syntax is not one in "
                f"which Tidebook can move them to {zone}. Simplify it. {_WAY_OUT}"
            )


def _has_pattern(call: Edit) -> bool:
    return isinstance(tree := sqlglot.parse_one(call.text, read="mysql"), exp.UnixToTime) and bool(
        tree.args.get("format")
    )


def _function_name(node: Node) -> str:
    return (
        node.name if isinstance(node, exp.Anonymous) else node.sql_name() if isinstance(node, exp.Func) else ""
    ).lower()


def _branches(query: Node) -> list[Node]:
    query = query.unnest()
    return [*_branches(query.this), *_branches(query.expression)] if isinstance(query, exp.SetOperation) else [query]


def _passes_on(parent: Node, child: Node) -> bool:
    return parent is not None and any(value is child for value in passed_on(parent))


def _on_wall_clock(instant: str, zone: ZoneInfo) -> str:
    """`convert_tz` needs the zone tables, and passes over times after 2038."""
    changes, offsets = _offsets(zone)
    offset = f"elt(interval(to_seconds({instant}), {changes}) + 1, {offsets})" if changes else offsets
    return f"timestampadd(second, {offset}, {instant})"


@cache
def _offsets(zone: ZoneInfo) -> tuple[str, str]:
    """When the zone's offset changes, as `to_seconds` counts, and the offsets before, between and after."""

    def offset(instant: int) -> int:
        return (to_instant(to_datetime(instant, zone).replace(tzinfo=None), UTC) - instant) // SECOND

    days = range(to_instant(_YEARS[0], UTC), to_instant(_YEARS[1], UTC), step := 5 * DAY)
    changes, offsets = [], [offset(days[0])]
    for day in days:
        if (new := offset(day)) != offsets[-1]:
            seconds = range(day - step, day + 1, SECOND)
            changes.append(
                seconds[bisect_left(seconds, True, key=lambda at: offset(at) == new)] // SECOND + _EPOCH_SECONDS
            )
            offsets.append(new)
    return ",".join(map(str, changes)), ",".join(map(str, offsets))
