"""Pushing a query's filters and joins down to one of its tables.

The question is: if a row of this table is added or removed, what must hold for that to change the query's result? The
answer is a list of conditions on the row and on rows of other tables. Leaving a condition out is always safe, so each
rule here only says when one may be kept.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar, cast

from sqlglot import exp

from tidebook.sql.reads import slot_numbers

Node = TypeVar("Node", bound=exp.Expr)

_KEY, _UNKNOWN = "_key", "_unknown"
"""Aliases that no source has."""
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Like, exp.ILike)
_KEEP_NULL = (exp.Paren, exp.Cast, exp.Date, exp.TsOrDsToDate, exp.DateTrunc, exp.TimestampTrunc, exp.AtTimeZone)
_NOT_PER_ROW = (exp.AggFunc, exp.Window, exp.Query, exp.Explode, exp.Unnest, exp.GenerateSeries, exp.Columns, exp.Star)
_LOOK_AHEAD = (exp.Lead, exp.Ntile, exp.PercentRank, exp.CumeDist)
_MIRRORED: dict[type[exp.Expr], type[exp.Binary]] = {exp.GT: exp.LT, exp.GTE: exp.LTE, exp.EQ: exp.LTE}


Role: TypeAlias = Literal["itself", "partner", "null"]
"""How a row bears on a result that takes a value from one row of its group, such as the latest: it is that row; another
row with its keys is; or one of its keys is null, which no join would match."""


class Output(NamedTuple):
    """A column of a subquery, as an expression over the subquery's own sources."""

    value: exp.Expr
    is_floor: bool = False
    """A changed row bears also on the result rows with a greater value here, as in a running total."""
    keys: Sequence[exp.Expr] = ()
    """If there are any, the value may also be that of another row with the same keys."""
    is_aggregate: bool = False
    """It is the least or greatest value. Two such columns need not come from one row."""


def push_down(table: exp.Table) -> list["Pushdown"]:
    """The ways in which a row of a table can bear on the result. Aliases must be unique in the tree."""
    itself = Pushdown(table, "itself")
    return [itself, Pushdown(table, "partner"), Pushdown(table, "null")] if itself.needs_roles else [itself]


class Pushdown:
    """The conditions under which a row of one table bears on the result, in one role."""

    def __init__(self, table: exp.Table, role: Role) -> None:
        self.role, self.tables = role, {table.alias: table}
        """The tables that the conditions may name, by alias."""
        self.repeated: set[str] = set()
        """The aliases of tables that the query groups before it joins them."""
        self.needs_roles = self._has_met_groups = False
        self._outputs: dict[tuple[str, str], Output] = {}
        self._found: list[exp.Expr] = []
        self._aggregate: Output | None = None
        self._climb(table)
        # Only one aggregate can be used, and a comparison with a template's value is worth most.
        found = sorted(self._found, key=lambda condition: not has_slot(condition))
        self.conditions = [resolved for condition in found if (resolved := self._resolve(condition.copy()))]

    def _climb(self, table: exp.Table) -> None:
        """Collect conditions from the table's own query, and then from each query around that."""
        source: exp.Expr | None = table
        select = _select_reading(table)
        while select:
            seen = self._through_full_join(select, source)
            if not (rows := _JoinedRows(seen, source)).is_understood:
                return
            self._add(rows, except_for=source)
            query = _outermost(select)
            outputs = _outputs_for_changes(seen, rows.hidden) if _keeps_rows_apart(select, query) else []
            if query.find_ancestor(exp.Select, exp.CTE) is not (outer := query.parent_select):
                return
            source = query if outer and _select_reading(query) else None
            if isinstance(source, exp.Query):
                named = zip(source.named_selects, self._in_role(seen, outputs), strict=False)
                self._outputs |= {(source.alias, name): output for name, output in named if output}
            elif (tested := _tested_for_membership(query)) and len(outputs) == 1:
                own = (one.value for one in outputs if one and not (one.is_floor or one.keys))
                self._found += (exp.EQ(this=tested.copy(), expression=exp.paren(value)) for value in own)
            select = outer

    def _in_role(self, select: exp.Select, outputs: list[Output | None]) -> list[Output | None]:
        """Settle the columns that may come from another row of a group. That is done for the innermost groups only."""
        keys = next((one.keys for one in outputs if one and one.keys), ())
        is_first, self._has_met_groups = not self._has_met_groups, self._has_met_groups or bool(keys)
        if not keys or (is_first and self.role == "itself"):
            return outputs
        if is_first and self.role == "partner":
            aliases = {source.alias for source in select.find_all(exp.Table, exp.Subquery, exp.Lateral, exp.Unnest)}
            self._add(_JoinedRows(_twin(select, aliases), None))
            self._found += (exp.EQ(this=_bracketed(key), expression=_twin(_bracketed(key), aliases)) for key in keys)
            return [one._replace(value=_twin(one.value, aliases)) if one and one.keys else one for one in outputs]
        if is_first:
            self._found.append(exp.or_(*(_bracketed(key).is_(exp.null()) for key in keys)))
        return [None if one and one.keys else one for one in outputs]

    def _through_full_join(self, select: exp.Select, focus: exp.Expr | None) -> exp.Select:
        """For a full join of two sources, a query that has only what a row settles: `coalesce` of the join's keys."""
        joins = select.args.get("joins") or []
        if focus is None or [(join.side, join.method) for join in joins] != [("FULL", "")]:
            return select
        keys = [{one.this, one.expression} for one in conjuncts(joins[0].args.get("on")) if isinstance(one, exp.EQ)]
        joined = {select.args["from_"].this.alias, joins[0].this.alias}

        def settled(node: exp.Expr) -> exp.Expr:
            sides = {node.this, *node.expressions} if isinstance(node, exp.Coalesce) else None
            if sides in keys and (own := [side for side in sides if aliases_in(side) == {focus.alias}]):
                self._outputs[_KEY, name := f"{focus.alias}_{len(self._outputs)}"] = Output(own[0])
                return exp.column(name, _KEY)
            return exp.column(node.name, _UNKNOWN) if isinstance(node, exp.Column) and node.table in joined else node

        seen = select.copy()
        for part in ("from_", "joins"):
            seen.set(part, None)
        return cast(exp.Select, seen.transform(settled))

    def _add(self, rows: "_JoinedRows", except_for: exp.Expr | None = None, *, is_grouped: bool = False) -> None:
        """Take on the conditions of a query, and the sources that each of its rows is sure to come from."""
        self._found += rows.conditions
        for source in (one for one in rows.present if one is not except_for):
            if isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
                self.tables[source.alias] = source
                self.repeated.update([source.alias] * is_grouped)
            elif isinstance(source, exp.Subquery) and isinstance(select := source.unnest(), exp.Select):
                inner, group = _JoinedRows(select, None), select.args.get("group")
                if inner.is_understood and not _is_one_group(select):
                    self._add(inner, is_grouped=is_grouped or bool(group or select.args.get("distinct")))
                    values = zip(select.named_selects, _per_row_values(select), strict=False)
                    self._outputs |= {(source.alias, name): Output(value) for name, value in values if value}

    def _resolve(self, condition: exp.Expr) -> exp.Expr | None:
        """Rewrite a condition in terms of tables. None if it needs anything else."""
        condition = exp.paren(condition, copy=False)
        for subquery in list(condition.find_all(exp.Subquery)):
            if (constant := _constant_of(subquery)) is not None:
                subquery.replace(exp.paren(constant))
        while pending := [one for one in condition.find_all(exp.Column) if one.table not in self.tables]:
            if (output := self._outputs.get((pending[0].table, pending[0].name))) is None:
                return None
            if output.is_aggregate:
                self._aggregate = self._aggregate or output
                if output is not self._aggregate:
                    return None
            self.needs_roles |= bool(output.keys)
            if output.is_floor:
                if not (upper_bound := _as_upper_bound(condition.unnest(), pending[0], output.value)):
                    return None
                condition = exp.paren(upper_bound, copy=False)
            else:
                pending[0].replace(_bracketed(output.value))
        return None if condition.find(*_NOT_PER_ROW) else condition.unnest().pop()


class _JoinedRows:
    """What holds for the joined rows of one `select` on which a change in the source `focus` bears."""

    def __init__(self, select: exp.Select, focus: exp.Expr | None) -> None:
        joins = {id(join.this): join for join in select.args.get("joins") or ()}
        sources = [clause.this for clause in (select.args.get("from_"), *joins.values()) if clause]
        if joins and joins[id(sources[1])].side == "RIGHT" and not joins[id(sources[1])].method:
            joins[id(sources[0])] = exp.Join(side="LEFT", on=_copy(joins.pop(id(sources[1])).args.get("on")))
        self.is_understood = not (
            any(join.side in ("RIGHT", "FULL") or join.method == "POSITIONAL" for join in joins.values())
            or any(source.args.get(part) for source in (*sources, select) for part in ("pivots", "sample", "connect"))
            or _has_subtotals(select)
        )
        self._optional = [
            (source, join) for source in sources if (join := joins.get(id(source))) and _is_optional(join)
        ]
        self.present = [source for source in sources if all(source is not one for one, _ in self._optional)]
        """The sources that have a row in each of those joined rows."""
        clauses = [
            select.args.get("where"),
            *(joins[id(one)].args.get("on") for one in self.present if id(one) in joins),
        ]
        self.conditions = [condition for clause in clauses for condition in conjuncts(clause)]
        keys = _group_keys(select)
        self.conditions += [one for one in conjuncts(select.args.get("having")) if keys and _follows_from(one, keys)]
        self.hidden = ""
        """The alias of `focus`, if a row of it also bears on result rows in which it has no part."""
        self._require_matched()
        for source, join in self._optional:
            if focus is not None and source is focus:
                # Its row takes the place of a row of nulls, whether or not it passes the later filters.
                self.hidden = source.alias
                self.conditions = [one for one in self.conditions if source.alias not in aliases_in(one)]
                self.conditions += conjuncts(join.args.get("on"))
                self._optional = [pair for pair in self._optional if pair[0] is not focus]
                self._require_matched()

    def _require_matched(self) -> None:
        """Treat a left join as an inner one if a condition rejects its row of nulls."""
        for source, join in reversed(self._optional):
            is_plain = join.side == "LEFT" and not join.method and join.kind in ("", "OUTER")
            if is_plain and any(_rejects_null(condition, source.alias) for condition in self.conditions):
                self.present.append(source)
                self.conditions += conjuncts(join.args.get("on"))
                self._optional = [pair for pair in self._optional if pair[0] is not source]


def conjuncts(clause: exp.Expr | None) -> Iterator[exp.Expr]:
    """The conditions that a clause joins with `and`. A `between` counts as two."""
    if isinstance(clause, exp.Where | exp.Having | exp.Paren):
        yield from conjuncts(clause.this)
    elif isinstance(clause, exp.And):
        yield from conjuncts(clause.this)
        yield from conjuncts(clause.expression)
    elif isinstance(clause, exp.Between) and not clause.args.get("symmetric"):
        yield exp.GTE(this=clause.this.copy(), expression=clause.args["low"].copy())
        yield exp.LTE(this=clause.this.copy(), expression=clause.args["high"].copy())
    elif clause is not None:
        yield clause


def has_slot(node: exp.Expr) -> bool:
    return any(slot_numbers(f"'{literal.name}'") != [] for literal in node.find_all(exp.Literal))


def aliases_in(node: exp.Expr) -> set[str]:
    return {column.table for column in node.find_all(exp.Column)}


def _copy(node: exp.Expr | None) -> exp.Expr | None:
    return None if node is None else node.copy()


def _bracketed(value: exp.Expr) -> exp.Expr:
    needs_brackets = isinstance(value, exp.Binary | exp.Unary | exp.Predicate | exp.AtTimeZone)
    return exp.paren(value) if needs_brackets else value.copy()


def _select_reading(source: exp.Expr) -> exp.Select | None:
    """The query that has a table or subquery directly in its `from` clause."""
    clause = source.parent
    is_source = isinstance(clause, exp.From | exp.Join) and source.arg_key == "this"
    return clause.parent if is_source and clause and isinstance(clause.parent, exp.Select) else None


def _outermost(query: exp.Expr) -> exp.Expr:
    """The subquery or statement that a `select` is, or is a branch of."""
    while isinstance(query.parent, exp.SetOperation | exp.Subquery) and query.arg_key in ("this", "expression"):
        query = query.parent
    return query


def _tested_for_membership(query: exp.Expr) -> exp.Expr | None:
    """The `x` of `where x in (query)`, if every row must pass that test. Under a `not`, a null would bear on all."""
    test, outer = query.parent, query.parent_select
    is_filter = outer and any(test is one for one in conjuncts(outer.args.get("where")))
    return test.this if is_filter and isinstance(test, exp.In) and query.arg_key == "query" else None


def _keeps_rows_apart(select: exp.Expr, outermost: exp.Expr) -> bool:
    """Whether, from a `select` out to its subquery, a row bears only on rows that equal it."""
    if any(select.args.get(part) for part in ("limit", "offset", "by_name", "sample", "pivots")):
        return False
    return select is outermost or (select.parent is not None and _keeps_rows_apart(select.parent, outermost))


def _is_optional(join: exp.Join) -> bool:
    """Whether a row of the joined source can bear on the result other than by being part of it."""
    return bool(join.side) or join.kind in ("SEMI", "ANTI") or join.method == "ASOF"


def _rejects_null(condition: exp.Expr, alias: str) -> bool:
    operands: list[exp.Expr] = []
    if isinstance(condition, _COMPARISONS):
        operands = [] if condition.expression.find(exp.All, exp.Any) else [condition.this, condition.expression]
    elif isinstance(condition, exp.In):
        operands = [condition.this]
    for operand in operands:
        while isinstance(operand, _KEEP_NULL):
            operand = operand.this
        if isinstance(operand, exp.Column) and operand.table == alias:
            return True
    return False


def _has_subtotals(select: exp.Select) -> bool:
    group = select.args.get("group")
    return bool(group and (group.find(exp.Rollup, exp.Cube, exp.GroupingSets) or group.args.get("totals")))


def _group_keys(select: exp.Select) -> list[exp.Expr]:
    if not (group := select.args.get("group")):
        return []
    values = [one.unalias() for one in select.selects]
    if group.args.get("all"):
        return [value for value in values if not value.find(*_NOT_PER_ROW)]
    return [values[int(key.name) - 1] if key.is_int else key.unnest() for key in group.expressions]


def _is_one_group(select: exp.Select) -> bool:
    """Whether the query aggregates all its rows into one, which it gives even if there are none."""
    aggregates = (one for one in select.find_all(exp.AggFunc) if one.parent_select is select)
    is_aggregate = select.args.get("having") or any(not _is_window_function(one) for one in aggregates)
    return bool(is_aggregate) and not any(key.find(exp.Column) for key in _group_keys(select))


def _is_window_function(call: exp.Expr) -> bool:
    while isinstance(call.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        call = call.parent
    return isinstance(call.parent, exp.Window) and call.arg_key == "this"


def _follows_from(value: exp.Expr, keys: list[exp.Expr]) -> bool:
    """Whether rows with equal keys have an equal value."""
    if value.unnest() in keys:
        return True
    is_opaque = isinstance(value, (exp.Column, *_NOT_PER_ROW))
    return not is_opaque and all(_follows_from(child, keys) for child in value.iter_expressions())


def _per_row_values(select: exp.Select) -> list[exp.Expr | None]:
    """For each column of a result row, its value if each source row of that result row gives the same."""
    keys, is_one_group = _group_keys(select), _is_one_group(select)
    values = (one.unalias() for one in select.selects)
    return [
        None if is_one_group or value.find(*_NOT_PER_ROW) or (keys and not _follows_from(value, keys)) else value
        for value in values
    ]


def _outputs_for_changes(select: exp.Select, hidden: str) -> list[Output | None]:
    """For each column, its value if a changed source row bears only on the result rows with that value."""
    windows = [one for one in select.find_all(exp.Window) if one.parent_select is select and one.arg_key != "windows"]
    distinct_on = (distinct := select.args.get("distinct")) and distinct.args.get("on")
    results = {one.alias_or_name: one.unalias() for one in select.selects}
    kept_apart = [
        results.get(key.name, key) if _is_bare(key) else key for key in getattr(distinct_on, "expressions", ())
    ]

    partitions = [window.args.get("partition_by") or [] for window in windows] + [kept_apart] * bool(distinct_on)
    groups = _group_keys(select)
    keys = [
        key
        for key in next(iter(partitions), groups)
        if all(key in partition for partition in partitions) and (not groups or _follows_from(key, groups))
        if key.find(exp.Column) and hidden not in aliases_in(key) and not key.find(*_NOT_PER_ROW)
    ]

    def output(selected: exp.Expr, value: exp.Expr | None) -> Output | None:
        if isinstance(selected, exp.Min | exp.Max) and groups and keys and not selected.expressions:
            is_usable = hidden not in aliases_in(selected) and not selected.this.find(*_NOT_PER_ROW, exp.Distinct)
            return Output(selected.this, keys=keys, is_aggregate=True) if is_usable else None
        if value is None or hidden in aliases_in(value):
            return None
        if all(_follows_from(value, partition) for partition in partitions):
            return Output(value)
        spanning = (window for window in windows if not _follows_from(value, window.args.get("partition_by") or []))
        if not distinct_on and not keys and all(_looks_back_by(window, value) for window in spanning):
            return Output(value, is_floor=True)
        return Output(value, keys=keys) if keys else None

    return [*map(output, (one.unalias() for one in select.selects), _per_row_values(select))]


def _twin(node: Node, aliases: set[str]) -> Node:
    """A copy that reads the same sources a second time."""
    twin = node.copy()
    for part in twin.find_all(exp.Column, exp.TableAlias):
        name = "table" if isinstance(part, exp.Column) else "this"
        if part.text(name) in aliases - {""}:
            part.set(name, exp.to_identifier(f"{part.text(name)}_twin"))
    return twin


def _is_bare(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and not node.table


def _looks_back_by(window: exp.Window, value: exp.Expr) -> bool:
    """Whether a window function sorts by a value first, and uses no row with a greater one."""
    order, frame = window.args.get("order"), window.args.get("spec")
    if not order or window.args.get("alias") or window.find(*_LOOK_AHEAD, exp.Neg):
        return False
    first = order.expressions[0]
    looks_ahead = frame and "FOLLOWING" in (frame.text("start_side").upper(), frame.text("end_side").upper())
    return first.this.unnest() == value.unnest() and not first.args.get("desc") and not looks_ahead


def _as_upper_bound(condition: exp.Expr, column: exp.Column, value: exp.Expr) -> exp.Expr | None:
    """What a comparison of `column` says about a value that is no greater. Nulls may sort before all others."""
    kind: type[exp.Expr] | None
    if condition.this is column and isinstance(condition, exp.LT | exp.LTE | exp.EQ):
        kind, limit = exp.LT if isinstance(condition, exp.LT) else exp.LTE, condition.expression
    elif condition.args.get("expression") is column and (kind := _MIRRORED.get(type(condition))):
        limit = condition.this
    else:
        return None
    if column.table in aliases_in(limit):
        return None
    return exp.or_(kind(this=_bracketed(value), expression=limit.copy()), _bracketed(value).is_(exp.null()))


def _constant_of(subquery: exp.Subquery) -> exp.Expr | None:
    """The value of a subquery that reads no table, such as `(select first_day from params)`."""
    select = subquery.unnest()
    if not isinstance(select, exp.Select) or len(select.selects) != 1 or subquery.arg_key == "query":
        return None
    value: exp.Expr = select.selects[0].unalias()
    source = (clause := select.args.get("from_")) and clause.this
    if any(select.args.get(part) for part in ("where", "joins", "having", "limit", "offset", "qualify")):
        return None
    if isinstance(source, exp.Subquery) and isinstance(inner := source.unnest(), exp.Select):
        found = (one for one in inner.selects if isinstance(value, exp.Column) and one.alias_or_name == value.name)
        return next((_constant_of(exp.Subquery(this=inner.select(one.copy(), append=False))) for one in found), None)
    return None if source or value.find(exp.Column) else value
