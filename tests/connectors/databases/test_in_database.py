"""SQL that runs inside a database: loads in place, and the `sql` action."""

import pytest

ENDLESS = {
    "duckdb": "select count(*) from range(10000000000000) where hash(range) = 1",
    "sqlite": "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n",
    "postgresql": "select 1 from pg_sleep(600)",
    "mysql": "select sleep(600)",
}


def test_a_transformation_is_a_load_with_receipts(project, db, jobs):
    db("create table src (k varchar(5), amount decimal(9,2))", "insert into src values ('a', 1.25), ('a', 2), ('b', 4)")
    query = "select k, sum(amount) as total, count(*) as n from src group by k;"
    jobs(
        totals=f'from: {{connection: db, sql: "{query}"}}, to: {{connection: db, table: totals}}',
        again="from: {connection: db, table: totals}, to: {connection: db, table: again, key: k}",
    )
    for _ in range(2):
        project("run", "totals")
        project("run", "again")
    assert project.rows("select k, total, n, _unit from again order by k", "--connection", "db") == [
        ("a", 3.25, 2, "again"),
        ("b", 4, 1, "again"),
    ]
    project("verify")


def test_a_transformation_never_rounds_to_fit_its_table(project, db, jobs):
    jobs(model='from: {connection: db, sql: "select 1 as id, 5 as n"}, to: {connection: db, table: t, key: id}')
    project.edit("key: id", "key: id, deletes: keep")
    project("run", "model")
    project.edit("1 as id, 5 as n", "2 as id, 1.75 as n")
    project("run", "model")
    assert project.rows("select n from t order by id", "--connection", "db") == [(5,), (1.75,)]
    project("verify")


def test_a_transformation_keeps_rules_and_rejects_null_keys(project, jobs):
    rows = "select * from (values (1), (null), (-1)) v(id)"
    jobs(
        keyed=f'from: {{sql: "{rows}"}}, to: {{table: keyed, key: id}}',
        ruled=f'from: {{sql: "{rows}"}}, to: {{table: ruled}}, rules: {{positive: id > 0}}, tolerate: 1',
    )
    project("run", "keyed", status=1)
    project("run", "ruled", status=None)
    assert project.rows("select (from keyed_rejects select count(*)) a, (from ruled select count(*)) b") == [(1, 2)]


def test_a_query_finds_files_from_the_projects_folder(project, jobs):
    project.write("in.csv", "id\n1\n")
    jobs(model="""from: {sql: "from 'in.csv'"}, to: {table: t}, derive: {twice: id * 2}""")
    project("run", "model")
    assert project.rows("select twice from t") == [(2,)]


def test_two_columns_of_one_name_are_not_merged(project, jobs):
    jobs(model='from: {sql: "select 1 as a, 2 as A"}, to: {table: t}')
    assert "name `a`" in project("run", "model", status=1).text


def test_statements_commit_together_or_not_at_all(project, db, jobs):
    db("create table t (v text)")
    jobs(
        good="""connection: db, sql: ["begin;insert into t values ('a;b') -- ;", "insert into t select 'c';commit"]""",
        bad="""connection: db, sql: "delete from t; insert into nowhere values (1)" """,
    )
    assert "2 rows" in project("run", "good").text
    assert "Statement 2 of 2" in project("run", "bad", status=1).text
    assert db("select v from t order by v") == [("a;b",), ("c",)]


def test_a_timeout_breaks_off_a_statement(project, db, jobs):
    db("create table t (v int)")
    jobs(
        action=f'connection: db, timeout: PT0.5S, sql: "insert into t values (1); {ENDLESS[db.dialect]}"',
        load=f'timeout: PT0.5S, from: {{connection: db, sql: "{ENDLESS[db.dialect]}"}}, to: {{table: t}}',
    )
    for job in ("action", "load"):
        assert "PT0.5S" in project("run", job, status=1).text
    assert db("select * from t") == []


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_trigger_is_one_statement_and_vacuum_runs_alone(project, db, jobs):
    trigger = "create trigger copying after insert on t begin insert into u select case when 1 then 2 end; end"
    jobs(
        setup=f'connection: db, sql: "create table t (v); create table u (v); {trigger}; insert into t values (1)"',
        tidy="connection: db, sql: vacuum",
        split='connection: db, sql: "delete from u; commit; select 1"',
    )
    project("run", "setup")
    project("run", "tidy")
    assert "one transaction" in project("run", "split", status=1).text
    assert db("select * from u") == [(2,)]


@pytest.mark.server
@pytest.mark.parametrize("db", ["postgresql"], indirect=True)
def test_postgresql_keeps_its_own_types_and_forgets_a_jobs_settings(project, db, jobs):
    query = "select interval '1 day' as span, '{}'::jsonb as doc, 1 / 3.0 as third"
    jobs(
        meddle="""connection: db, sql: "do $$ begin perform 1; end $$; set search_path = nowhere" """,
        model=f'from: {{connection: db, sql: "{query}"}}, to: {{connection: db, table: t}}',
    )
    project("run", "meddle", "model")
    project("run", "model")
    types = "select pg_typeof(span)::text, pg_typeof(doc)::text, third = 1 / 3.0 from public.t"
    assert db(types) == [("interval", "jsonb", True)]
    project("verify")
