"""A user's SQL, with each comparison with a template's time written so that it selects what `time_column` would."""

from datetime import UTC, datetime

import pyarrow as pa

from tidebook.engines.filters import moment_of, roughly, time_literal
from tidebook.engines.session import Session
from tidebook.rows.types import is_moment, is_text
from tidebook.sql.lexer import lexer_for
from tidebook.templates.sql_comparisons import (
    Comparison,
    Edit,
    apply_edits,
    comparisons,
    fraction_tests,
    without_between,
    without_marks,
)

_CUT = "/*tidebook cut*/"


def exact_times(session: Session, sql: str) -> str:
    """Takes one statement from `Sql.render_marked`. Its tables must exist by now."""
    lexer = lexer_for(session.dialect)
    sql = session.localized(without_between(sql, lexer))
    if session.dialect == "duckdb":
        sql = apply_edits(sql, (_unrounded(*test) for test in fraction_tests(sql, lexer)))
    found = [one for one in comparisons(sql, lexer) if not _is_plain(one)]
    kinds = session.operand_types(sql, found) if found else []
    conditions = ((one, _condition(session, one, kind)) for one, kind in zip(found, kinds, strict=True))
    return without_marks(apply_edits(sql, (Edit(one.start, one.end, text) for one, text in conditions if text)), lexer)


def exact_expression(session: Session, expression: str, relation: str) -> str:
    """Like `exact_times`, for an expression over the columns of a table or a subquery."""
    query = exact_times(session, f"select ({_CUT}{expression}\n{_CUT}) from {relation}")
    return query.partition(_CUT)[2].rpartition(f"\n{_CUT}")[0]


def _unrounded(test: Edit, operand: Edit) -> Edit:
    """DuckDB rounds a string to fit the other side, so that an integer column's 2 would equal '1.7'."""
    is_narrow = rf"regexp_matches(typeof({operand.text}), '^(U?(TINYINT|SMALLINT|INTEGER|BIGINT)$|DECIMAL\(1?\d,)')"
    widened = f"try_cast({operand.text} as decimal(38, 18)){test.text.removeprefix(operand.text)}"
    return test._replace(text=f"(case when {is_narrow} then {widened} else {test.text} end)")


def _is_plain(comparison: Comparison) -> bool:
    """`day = '2026-01-01'` is right as it stands."""
    return comparison.time.style == "date" and comparison.operator in ("=", "<>") and not comparison.arithmetic


def _condition(session: Session, comparison: Comparison, kind: pa.DataType | None) -> str | None:
    """None leaves the comparison as it was written."""
    operand, operator, time = comparison.operand.text, comparison.operator, comparison.time
    moment = moment_of(time.instant, time.zone, operator)
    if kind is None:
        return _for_any_type(session, comparison, moment)
    if is_text(kind):
        return None if comparison.arithmetic else _for_text(session, comparison, operand, moment)
    if not is_moment(kind):
        return None
    kind = pa.timestamp("us") if comparison.arithmetic and pa.types.is_date(kind) else kind
    return f"{operand} {operator} {time_literal(session, kind, operator, moment)}{comparison.arithmetic}"


def _for_text(session: Session, comparison: Comparison, operand: str, moment: datetime) -> str:
    """Text that is no time, such as a month or an empty string, is compared as text."""
    operator = comparison.operator
    exact = (
        f"case when {operand} like '____-__-__%' then {session.text_time(operand, operator, moment)} "
        f"else {operand} {operator} '{comparison.time}' end"
    )
    return exact if operator in ("=", "<>") else f"({roughly(operand, operator, moment)} and {exact})"


def _for_any_type(session: Session, comparison: Comparison, moment: datetime) -> str | None:
    """A choice by the operand's type. The database makes it while it plans, so the filter still skips blocks."""
    if not (names := session.type_names):
        return None
    operand, operator = f"({comparison.operand.text})", comparison.operator

    def typed(kind: pa.DataType) -> str | None:
        if pa.types.is_timestamp(kind) and not comparison.arithmetic:
            # A cast would round nanoseconds. A string takes the operand's own type.
            return f"{operand} {operator} '{moment.astimezone(UTC) if kind.tz else moment.replace(tzinfo=None)}'"
        cast = Edit(0, 0, session.cast(operand, kind))
        return _condition(session, comparison._replace(operand=cast), kind)

    choices = (f"when typeof{operand} = '{name}' then {text}" for name, kind in names if (text := typed(kind)))
    return f"(case {' '.join(choices)} else {typed(pa.timestamp('us'))} end)"
