"""SQL in files, and the needs that a query implies."""

import pytest

from tidebook import Project

NOW = ("--now", "2026-01-03")
RAW = 'raw: {window: {start: 2026-01-01}, from: {files: "in/${window.start.date}.csv"}, to: {table: raw}}'


def configure(project, sql, rest=""):
    project.write("m.sql", sql)
    model = "model: {window: {start: 2026-01-01}, from: {sql: m.sql}, to: {table: model}}"
    project.configure(f"jobs:\n  {model}\n  {RAW}\n{rest}")


def test_a_model_in_a_file_follows_the_load_that_it_reads(project):
    configure(project, b"\xef\xbb\xbf-- n\r\nselect count(*) n from raw\r\nwhere day = ${window.start.date}; -- end")
    for day in ("2026-01-01", "2026-01-02"):
        project.write(f"in/{day}.csv", f"day\n{day}\n")
    project("run", "raw", "--now", "2026-01-02")
    project("run", *NOW)
    assert project.rows("select n from model") == [(1,), (1,)]

    project.write("m.sql", "select 1,\n  nope\nfrom raw where day = ${window.start.date}")
    assert "(SQL in m.sql:2)" in project("run", *NOW, status=1).err
    assert "(SQL in m.sql:2)" in project("run", "model", "--full", *NOW, status=1).err
    assert project.rows("select n from model") == [(1,), (1,)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("select 1,\n${nope}", "m.sql:2: `${nope}` is unknown"),
        ("select 1,\n2,\n${1 +}", "m.sql:3: In `${1 +}`"),
        (b"select '\xe9'", "tidebook.yml:2: In `sql`: m.sql is not in the UTF-8"),
        ("", "m.sql is empty"),
    ],
)
def test_a_mistake_in_a_file_is_found_before_a_run(project, sql, message):
    configure(project, sql)
    assert message in project("validate", status=2).text


def test_statements_come_from_files_too(project):
    project.configure("jobs: {a: {sql: [my first.sql, insert into t select 2 -- not.sql, last.sql]}}")
    project.write("my first.sql", "create table t (n int);\ninsert into t values (1);\n")
    assert "last.sql cannot be read" in project("run", status=2).err
    project.write("last.sql", "insert into t values (3)")
    project("run")
    assert project.rows("select sum(n)::int from t") == [(6,)]


@pytest.mark.parametrize(
    ("sql", "rest", "needs"),
    [
        ('select 1 from a, main."RAW" r', "", ("raw",)),
        ("with t as (select * from a join /* b */ raw using (id)) from t", "", ("raw",)),
        ("select 1 from (select 1 where true) a, raw", "groups: {g: {parallel: 2, jobs: [model, raw]}}", ("raw",)),
        ("select a, raw, 'from raw' from other.raw, raw_2 order by a, raw -- from raw", "", ()),
        ("from raw", "groups: {g: {jobs: [model, raw]}}", ()),
    ],
)
def test_only_a_table_that_is_read_and_unordered_is_needed(project, sql, rest, needs):
    configure(project, f"{sql} -- ${{window.start}}", rest)
    assert Project(project.root).config.jobs["model"].needs == needs


def test_jobs_that_read_each_other_stay_valid(project):
    configure(project, "from raw where day = ${window.start}")
    project.edit('{files: "in/${window.start.date}.csv"}', "{table: model, time_column: day}")
    project("validate")


def test_a_first_load_that_ignores_its_window_is_refused_unless_snapshots_are_meant(project):
    project.configure("jobs: {m: {window: {start: 2026-01-01}, from: {sql: select 1 as n}, to: {table: t}}}")
    assert "does not use its window" in project("run", "--now", "2026-01-04", status=2).err
    assert not (project.root / "warehouse.duckdb").exists()
    project.edit("table: t", "table: t, mode: replace")
    project("run", "--now", "2026-01-04")
    project.edit(", mode: replace", "")
    project("run", "--now", "2026-01-06")
    assert project.rows("select count(distinct _unit) from t") == [(5,)]


@pytest.mark.parametrize("name", ["warehouse.raw", '"warehouse".main.raw'])
def test_a_table_is_known_under_the_name_of_its_database_too(project, name):
    configure(project, f"select * from {name}")
    assert Project(project.root).config.jobs["model"].needs == ("raw",)


def test_a_run_of_everything_loads_a_table_before_a_model_with_no_window_reads_it(project):
    project.configure(f"jobs:\n  total: {{from: {{sql: select count(*) n from raw}}, to: {{table: total}}}}\n  {RAW}")
    for day in (1, 2):
        project.write(f"in/2026-01-0{day}.csv", "id\n1\n")
        project("run", "--now", f"2026-01-0{day + 1}")
        assert project.rows("select n from total") == [(day,)]
    assert [job["name"] for job in project.json("run", "total", *NOW)["jobs"]] == ["raw", "total"]


@pytest.mark.parametrize(
    "reader",
    [
        "{from: {table: shops}, to: {table: copy, mode: append}}",
        "{each_row: shops, shell: 'echo ${id}'}",
        "{lookup: {top: {sql: select max(id) id from shops}}, shell: 'echo ${top.id}'}",
    ],
)
def test_a_run_of_everything_loads_a_table_before_any_other_reader(project, reader):
    project.write("shops.csv", "id\n1\n")
    project.configure(f"jobs: {{reader: {reader}, shops: {{from: {{files: shops.csv}}, to: {{table: shops}}}}}}")
    assert [job["name"] for job in project.json("run")["jobs"]] == ["shops", "reader"]


def test_a_fraction_is_not_rounded_to_fit_a_column(project):
    tests = ["n = ${v}", "n = '${v}'", "n in (${v.split(',')})", "n <= '${v}'", "n between ${w} and ${v}", "t = ${v}"]
    counts = ", ".join(f"count(*) filter (where {test}) as c{place}" for place, test in enumerate(tests))
    project.write("counts.sql", f"select {counts} from (values (2, '1.7'), (3, '1.70')) v(n, t)")
    project.configure("jobs: {counts: {params: {v: 1.7, w: 0}, from: {sql: counts.sql}, to: {table: counts}}}")
    project("run")
    assert project.rows("select * exclude (_unit) from counts") == [(0, 0, 0, 0, 0, 1)]
