import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pytest
import sqlglot
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tidebook.errors import Failure
from tidebook.templates import Sql

FRAGMENTS = ["--", "/*", "*/", "$$", "$q$", "${v}", "\\'", "007", *"'\"`\\ \n\r;$%?#é"]
values = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8", min_codepoint=1), max_size=8).map("".join)
thorough = settings(max_examples=60)

STANDARD = ["'<' || ${v} || '>'", "'<${v}>'", "-- it's ${v}\n'<${v}>'", "/* it's ${v} */ '<${v}>'"]
POSTGRES = ["E'\\x3c${v}>'", "$$<${v}>$$", "$q$<${v}>$q$", "'<' || $$${v}$$ || '>'", "/* /* */ ' */ '<${v}>'"]


@pytest.fixture(scope="module")
def warehouse():
    with duckdb.connect() as connection:
        connection.execute(
            "create table t_2018 as select 5 id, '007' code, 'O''Brien' who, date '2018-01-01' d, "
            "timestamp '2018-01-01' ts, timestamptz '2018-01-01 00:00:00Z' tz"
        )
        yield connection


@thorough
@given(value=values)
@example(value="".join(FRAGMENTS))
def test_a_value_is_a_literal_in_duckdb(scope, warehouse, value):
    places = STANDARD + POSTGRES
    query = Sql(f'select 1 as "<${{v}}>", 2 as ${{w.identifier}}, {", ".join(places)}')
    result = warehouse.execute(query.render(scope(v=value, w=f"w{value}"), "duckdb"))
    assert [column[0] for column in result.description[:2]] == [f"<{value}>", f"w{value}"]
    assert result.fetchall() == [(1, 2, *[f"<{value}>"] * len(places))]


@thorough
@given(value=values)
def test_a_value_is_a_literal_in_sqlite(scope, value):
    query = Sql(f"select 1 as [it's], {', '.join(STANDARD)}").render(scope(v=value), "sqlite")
    with closing(sqlite3.connect(":memory:")) as connection:
        assert connection.execute(query).fetchall() == [(1, *[f"<{value}>"] * len(STANDARD))]


@pytest.mark.parametrize("dialect", ["mysql", "bigquery"])
@thorough
@given(value=values)
def test_a_value_is_a_literal_where_backslashes_escape(scope, dialect, value):
    query = Sql("select `it's`, ${v}, # it's\n'\\'${v}', \"${v}\"").render(scope(v=value), dialect)
    assert [item.name for item in sqlglot.parse_one(query, dialect).expressions] == ["it's", value, f"'{value}", value]


@pytest.mark.parametrize(
    "condition",
    [
        "who = ${who} and who = '${who}'",
        "id = ${n} limit ${n}",
        "id * ${n} = 25 and ${n} + 1 = 6",
        "id > ${fraction} and id between ${fraction} and ${n}",
        "code = ${code} and code <> ${'7'}",
        "d = ${business_date} and d = ${business_date.date} and d >= ${window.start}",
        "ts >= ${window.start} and tz = ${window.start} and ts < timestamp ${business_date} + interval ${n} day",
        "id in (${ids}) and id in ${ids} and who in (${[who, 'x']})",
        "id not in (${[]}) and not who in (${[]})",
        "id-${negative} = 10 and ${negative}::text = '-5'",
        "${nothing} is null and ${true}",
    ],
)
def test_the_row_is_found(scope, warehouse, condition):
    values = scope(who="O'Brien", n="5", fraction="4.5", code="007", ids=[4, 5], negative=-5, nothing=None)
    query = Sql("select id from main.t_${business_date.format('yyyy')} where " + condition)
    assert warehouse.execute(query.render(values, "duckdb")).fetchall() == [(5,)]


def test_values_keep_their_types(scope, warehouse):
    query = Sql("select ${a}, ${b}, ${c}, ${business_date} - interval 1 day, ${business_date.date} + 1")
    row = warehouse.execute(query.render(scope(a="007", b="1.10", c=Decimal("0.10")), "duckdb")).fetchone()
    assert row == ("007", "1.10", Decimal("0.10"), datetime(2017, 12, 31), date(2018, 1, 2))


@pytest.mark.parametrize(
    ("dialect", "source", "value", "expected"),
    [
        ("postgres", "do $$ begin perform ${v}; end $$", "'$$", "do $q$ begin perform '''$$'; end $q$"),
        ("postgres", "E'a'\n'${v}'", "\\", "E'a'\n'\\\\'"),
        ("postgres", "nextval('${v.identifier}')", "A'b", "nextval('\"A''b\"')"),
        ("mysql", "select ${v.identifier}", ["a`b", "c"], "select `a``b`, `c`"),
        ("mysql", "limit ${v}, ${v}", "5", "limit 5, 5"),
        ("spark", "select ${v}", "'${env:X}", "select '\\'\\u0024{env:X}'"),
        ("bigquery", "'''it's ${v}'''", "'", "'''it's \\''''"),
        ("oracle", "select ${v}", "\\'", "select '\\'''"),
        ("duckdb", "select 1-${v}", [-1], "select 1-(-1)"),
        ("duckdb", "where ${v.raw} = ${v}", "a > 1", "where a > 1 = 'a > 1'"),
    ],
)
def test_spelling(scope, dialect, source, value, expected):
    assert Sql(source).render(scope(v=value), dialect) == expected


@pytest.mark.parametrize(
    ("dialect", "source", "value", "message"),
    [
        ("duckdb", "from t_${v}", "a b", "unquoted name"),
        ("duckdb", "from ${v}.t", "a b", "unquoted name"),
        ("duckdb", "select ${v}${v}", "a", "side by side"),
        ("duckdb", "select '${v}'", None, "null"),
        ("duckdb", "select ${v}", "\0", "NUL"),
        ("postgres", "select E'a'\n${v}", "a", "merge with"),
        ("postgres", "select U&'${v}'", "a", "ordinary string"),
        ("postgres", "id not in (${v})", [], "list is empty"),
        ("mysql", "select '\\${v}'", "a", "backslash"),
        ("bigquery", "select r'${v}'", "a", "ordinary string"),
        ("sqlite", "select [${v}]", "]", "square brackets"),
    ],
)
def test_refusals(scope, dialect, source, value, message):
    with pytest.raises(Failure, match=message):
        Sql(source).render(scope(v=value), dialect)
