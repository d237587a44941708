"""`status`, `history`, `logs` and `query`, and calls that are wrong."""

import json
import shlex
import subprocess
import sys

import pytest

NOW = ("--now", "2026-01-11")
JOB = """
jobs:
  j:
    window: {start: 2026-01-01, grace: P1D}
    for_each: {region: [eu, us]}
    shell: |
      if [ -e "broken-${region}-${window.start.date}" ]; then echo no such day; exit 1; fi
"""


@pytest.fixture
def troubled(project):
    project.configure(JOB)
    broken = project.write("broken-us-2026-01-03", "")
    project("backfill", "j", "--start", "2026-01-01", "--end", "2026-01-04", *NOW, status=1)
    project("backfill", "j", "--start", "2026-01-07", "--end", "2026-01-08", "--now", "2026-01-09")
    broken.unlink()
    return project


def test_status_shows_a_strip_and_the_cause_of_each_failure(troubled):
    text = troubled("status", *NOW).out
    assert "j: 9 done, 2 in grace, 8 missing, 1 failed" in text
    assert "2026-01-01 ██X█··█▒·· 2026-01-10" in text
    assert "failed 2026-01-03 region=us" in text and "no such day" in text


def test_the_commands_in_status_fill_every_gap(troubled):
    troubled("status", "--check", *NOW, status=1)
    gaps = troubled.json("status", *NOW)["jobs"][0]["gaps"]
    assert [(gap["state"], gap["units"]) for gap in gaps] == [("failed", 1), ("missing", 4), ("missing", 4)]
    for gap in gaps:
        troubled(*shlex.split(gap["command"])[1:], *NOW)
    troubled("status", "--check", *NOW)


def test_days_that_slid_out_of_a_relative_start_unrun_stay_in_sight(project):
    project.configure("jobs: {j: {window: {start: P2D}, shell: 'true'}}")
    for now in ("2026-01-03", "2026-01-11"):
        project("run", "--now", now)
    (gap,) = project.json("status", *NOW)["jobs"][0]["gaps"]
    assert "backfill j --start 2026-01-03 --end 2026-01-08" in gap["command"]


def test_history_and_logs_lead_to_the_failure(troubled):
    (run,) = troubled.json("history", "j", "--status", "failed")
    (attempt,) = [attempt for attempt in run["attempts"] if attempt["status"] == "FAILED"]
    assert attempt["unit"] == "j/2026-01-03T00:00:00Z/region=us"
    assert "2026-01-03 region=us" in troubled("history", "--attempts").out
    lines = [json.loads(line) for line in troubled("logs", run["id"], "--json").out.splitlines()]
    assert [line["message"] for line in lines if line["level"] == "OUTPUT"] == ["no such day"]


def test_query_prints_exact_values_and_only_reads(project):
    project.write("a.csv", "id,price\n9007199254740993,0.10\n")
    project.configure("jobs: {j: {from: {files: a.csv}, to: {table: t}}}")
    project("run")
    assert '{"id":9007199254740993,"price":0.10}' in project("query", "select id, price from t", "--json").out
    assert project.rows("select 'nan'::double a, '-inf'::double b, null::double c") == [("nan", "-inf", None)]
    for sql in ("delete from t", "select 1; drop table t", "copy t to 'out.csv'", "select nothing from t"):
        project("query", sql, status=2)
    assert project.rows("select count(*) from t") == [(1,)]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("run jj", "Did you mean `j`?"),
        ("rnu j", "Did you mean `run`?"),
        ("run j -e prod", "no environment `prod`"),
        ("run j -p region", "NAME=VALUE"),
        ("run j -p regoin=eu", "Did you mean `region`?"),
        ("run j --now yesterday", "not a date"),
        ("run j --date 01/02/2026", "not a date"),
        ("run j --date 2020-01-01", "no window in 2020-01-01"),
        ("run j --threads 0", "--threads"),
        ("run j --full --date 2026-01-02", "backfill"),
        ("backfill j", "--start"),
        ("backfill j --start 2026-01-05 --end 2026-01-01", "not after"),
        ("backfill j --start 2020-01-01 --end 2020-01-05", "no window in"),
        ("backfill j --start 2026-01-01 --end 2026-01-02 --key region=ue", "no unit with region=ue"),
        ("logs 7", "no run 7"),
        ("status jj", "Did you mean `j`?"),
        ("query 'select 1'", "oaded"),
        ("rename gone j", "No unit was done"),
        ("init", "already there"),
        ("demo .", "not empty"),
        ("status -C nowhere", "no tidebook.yml"),
    ],
)
def test_a_wrong_call_gets_a_message_and_changes_nothing(project, call, cause):
    project.configure(JOB)
    assert cause in project(*shlex.split(call), status=2).err
    assert [path.name for path in project.root.iterdir()] == ["tidebook.yml"]


def test_commands_that_look_leave_no_trace(project):
    project.configure("jobs: {j: {from: {files: '*.csv'}, to: {table: t}}}")
    for command in ("validate", "plan", "status", "history", "verify"):
        project(command)
    assert [path.name for path in project.root.iterdir()] == ["tidebook.yml"]


def test_running_a_command_loads_no_database_library(project):
    project.configure("jobs: {j: {shell: 'echo ${business_date}'}}")
    command = [sys.executable, "-X", "importtime", "-m", "tidebook", "run"]
    imported = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True).stderr
    assert "tidebook.runner" in imported
    assert not [name for name in ("duckdb", "pyarrow", "lark", "rich", "urllib3") if f" {name}\n" in imported]
