"""`nulls` on a table, and the dates and times that only some databases have."""

import json
import re

import pytest

from support.databases import only

INVALID = {
    "mysql": [
        ("time", "10:00:00", "25:00:00"),
        ("time(2)", "10:00:00.25", "-01:00:00.00"),
        ("date", "2026-01-02", "0000-00-00"),
        ("date", "2026-01-02", "2026-00-00"),
        ("datetime(3)", "2026-01-02 10:00:00", "0000-00-00 00:00:00.000"),
        ("timestamp null", "2026-01-02 10:00:00", "0000-00-00 00:00:00"),
    ],
    "postgresql": [
        ("time", "10:00:00", "24:00:00"),
        ("date", "2026-01-02", "infinity"),
        ("timestamp(2)", "2026-01-02 10:00:00.25", "-infinity"),
        ("timestamptz", "2026-01-02 10:00:00", "infinity"),
    ],
}
DAY, TEN = "2026-01-02", "10:00:00.000000"
AS_TEXT = {
    "mysql": (TEN, "10:00:00.250000", DAY, DAY, f"{DAY} {TEN}", f"{DAY} {TEN}Z"),
    "postgresql": (TEN, DAY, f"{DAY} 10:00:00.250000", f"{DAY} {TEN}Z"),
}
"""The valid values. Their spelling must not change, since loaded tables may have it in a key."""
SETUP = {"mysql": "set sql_mode = '', time_zone = '+00:00'", "postgresql": "set timezone = 'UTC'"}


def create(db):
    """Row 1 is valid and row 2 is not. Returns the names of the columns, and the values of row 2."""
    types, *rows = zip(*INVALID[db.dialect], strict=True)
    names = [f"c{place}" for place in range(len(types))]
    columns = ", ".join(map(" ".join, zip(names, types, strict=True)))
    values = ", ".join(str((id, *row)) for id, row in enumerate(rows, 1))
    db(SETUP[db.dialect], f"create table src (id int, {columns})", f"insert into src values {values}")
    return names, rows[1]


@only("postgresql", "mariadb", "mysql")
@pytest.mark.parametrize(("source", "to"), [("table: src", "warehouse"), ("sql: select * from src", "db")])
def test_the_nulls_that_errors_suggest_load_invalid_times(project, db, jobs, source, to):
    names, invalid = create(db)
    valid = f"from: {{connection: db, sql: select * from src where id = 1}}, to: {{connection: {to}, table: valid}}"
    # A model in PostgreSQL is never read, so no value of it causes an error.
    nulls = list(invalid) if (db.dialect, to) == ("postgresql", "db") else []
    for _ in range(len(names) + 1):
        copy = f"from: {{connection: db, {source}, nulls: {nulls}}}, to: {{connection: {to}, table: t}}"
        jobs(copy=copy, valid=valid)
        if not (result := project("run", "copy", status=None)).status:
            break
        nulls += json.loads(re.search(r"`nulls: (.+?)`", result.text)[1])
    project("run", "valid")
    select = f"select {', '.join(names)} from {{}} order by id"
    (expected,) = project.rows(select.format("valid"), "--connection", to)
    assert project.rows(select.format("t"), "--connection", to) == [expected, (None,) * len(names)]
    project("verify")


@only("postgresql")
def test_a_model_in_postgresql_keeps_infinite_times(project, db, jobs):
    create(db)
    jobs(copy="from: {connection: db, table: src}, to: {connection: db, table: t}")
    project("run")
    assert db("select count(*) from src natural join t") == [(2,)]
    project("verify")


@only("postgresql", "mariadb", "mysql")
def test_invalid_times_that_are_declared_text_are_kept(project, db, jobs):
    names, invalid = create(db)
    columns = f"columns: {{{', '.join(f'{name}: text' for name in names)}}}"
    jobs(copy=f"from: {{connection: db, table: src}}, {columns}, to: {{table: t}}")
    project("run")
    assert project.rows(f"select {', '.join(names)} from t order by id") == [AS_TEXT[db.dialect], invalid]


@only("mariadb", "mysql")
def test_rows_with_a_zero_date_as_watermark_arrive_once(project, db, jobs):
    add = "insert into src values ({}, '0000-00-00'), ({}, now())".format
    db("set sql_mode = ''", "create table src (id int, updated datetime)", add(1, 2))
    jobs(copy="from: {connection: db, table: src, watermark: updated, nulls: ['0000-00-00']}, to: {table: t}")
    project("run")
    db("set sql_mode = ''", add(3, 4))
    project("run")
    assert project.rows("select id, updated is null from t order by id") == [(n, n % 2 == 1) for n in range(1, 5)]


@only("sqlite", "mariadb", "mysql")
def test_a_zero_date_is_in_no_window_and_is_null_in_other_columns(project, db, jobs):
    db("create table src (id int, placed datetime, sent datetime)")
    rows = "(1, '2026-01-01 23:00:00', '0000-00-00 00:00:00'), (2, '0000-00-00 00:00:00', '2026-01-01 10:00:00')"
    db(*(["set sql_mode = ''"] if db.dialect == "mysql" else []), f"insert into src values {rows}")
    source = "from: {connection: db, table: src, time_column: placed, nulls: ['0000-00-00']}"
    jobs("Asia/Tokyo", copy=f"window: {{start: 2026-01-01, end: 2026-01-01}}, {source}, to: {{table: t}}")
    project("run")
    assert project.rows("select id, sent, typeof(sent) from t") == [(1, None, "TIMESTAMP")]


def test_nulls_apply_to_text_numbers_and_dates_which_keep_their_types(project, db, jobs):
    db(
        "create table src (id int, word varchar(9), n int, amount decimal(5,2), day date, flag boolean)",
        "insert into src values (1, 'n/a', -1, -1, '1900-01-01', true), (2, 'N/A', -10, 1.5, '2026-01-02', false)",
    )
    jobs(copy="from: {connection: db, table: src, nulls: [n/a, '-1', '1900-01-01']}, to: {table: t}")
    project("run")
    values = "select word, n + 1, (amount * 2)::int, (day + 1)::text, not flag from t order by id"
    assert project.rows(values) == [(None, None, None, None, False), ("N/A", -9, 3, "2026-01-03", True)]


@only("sqlite")
def test_nulls_apply_through_sqlalchemy(project, db, jobs):
    db("create table src (id int, word text)", "insert into src values (-1, '50% off'), (2, '100%')")
    db.url = db.url.replace("sqlite:", "sqlite+pysqlite:")
    jobs(copy="from: {connection: db, table: src, nulls: ['-1', '100%']}, to: {table: t}")
    project("run")
    assert project.rows("select id, word from t order by id") == [(2, None), (None, "50% off")]
