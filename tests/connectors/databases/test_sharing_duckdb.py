"""One DuckDB file, and several processes that want it."""

import signal
import sys

import duckdb

from support.project import finish


def daily(table, end):
    source = 'from: {sql: "select ${window.start} as day"}'
    return f"window: {{start: 2020-01-01, end: {end}}}, {source}, to: {{table: {table}}}"


def read_until(process, text):
    for line in process.stdout:
        if text in line:
            return line
    raise AssertionError(f"the process ended without saying `{text}`")


def test_a_short_run_gets_its_turn_while_a_long_one_goes_on(project, jobs):
    jobs(long=daily("long", "2025-12-31"), short=daily("short", "2020-01-08"))
    long = project.start("run", "long")
    read_until(long, "SUCCESS")
    project("run", "short")
    assert project.rows("select count(*), count(distinct day) from short") == [(8, 8)]
    assert long.poll() is None
    long.send_signal(signal.SIGINT)
    finish(long, status=None)
    project("verify")


def test_a_run_waits_for_another_program_says_so_and_can_be_interrupted(project, jobs):
    jobs(load=daily("t", "2020-01-01"))
    with duckdb.connect(project.root / "warehouse.duckdb"):
        impatient = project.start("run", "load")
        assert "(process " in read_until(impatient, "Waiting for warehouse.duckdb")
        impatient.send_signal(signal.SIGINT)
        finish(impatient, status=None)
        patient = project.start("run", "load")
        read_until(patient, "Waiting for warehouse.duckdb")
    finish(patient)
    assert project.rows("select count(*) from t") == [(1,)]


def test_a_command_can_open_the_file_right_after_a_load(project, jobs):
    project.write("report.py", "import duckdb\nprint(duckdb.connect('warehouse.duckdb').sql('from t').fetchall())")
    jobs(load=daily("t", "2020-01-01"), report=f"needs: load, shell: {sys.executable} report.py")
    project("run", "report")


def test_a_path_is_relative_to_the_project_and_may_carry_settings(project):
    project.configure("""
        connections: {warehouse: "duckdb:///data/sales.duckdb?memory_limit=1GiB"}
        jobs:
          load:
            from: {sql: "select current_setting('memory_limit') as most"}
            to: {table: sales.t}
    """)
    project("run", "load")
    assert project.rows("select most from sales.sales.t") == [("1.0 GiB",)]
    assert (project.root / "data/sales.duckdb").exists()


def test_a_users_group_by_spills_rather_than_run_out_of_memory(project, jobs):
    twice = "select i from big group by i having count(*) > 1"
    jobs(
        seed="sql: create table big as select i from range(12000000) r(i)",
        load=f'from: {{sql: "select count(*) as n from ({twice})"}}, to: {{table: t}}',
    )
    project("run", "seed")
    project("run", "load")
    assert project.rows("select n from t") == [(0,)]
