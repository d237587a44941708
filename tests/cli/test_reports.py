"""`status`, `history`, `logs` and `query`, and calls that are wrong."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tidebook.cli import command_line

from support.project import finish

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


def test_a_secret_that_looks_like_an_id_or_a_key_breaks_neither_logs_nor_commands(project, monkeypatch):
    monkeypatch.setenv("A", "job_instance_id 1")
    monkeypatch.setenv("B", "production")
    project.configure("""
        jobs:
          j:
            params: {site: {default: eu, scope: key}}
            shell: echo hello; test ${env.A} = ${env.B}${site}${business_date.date}
          other: {shell: 'true'}
    """)
    project("run", "j", "--date", "2026-01-02", "-p", "site=production-eu", status=1)
    project("run", "other")
    assert "OUTPUT - hello" in project("logs", "j").out
    assert "tidebook run j --date 2026-01-02 -p site=production-eu" in project("status", "j").out
    assert "█" not in project("status", "other").out


def test_status_offers_a_plain_run_once_for_all_that_is_due(troubled):
    text = troubled("status", *NOW).out
    assert text.count("tidebook ") == text.count("tidebook run j") == 1


def test_a_run_names_the_jobs_that_it_did_not_start_and_the_parameters_that_it_did_not_use(project):
    project.configure("{jobs: {a: {shell: 'exit ${code}'}, b: {shell: 'true'}}, groups: {g: [a, b]}}")
    result = project("run", "g", "-p", "code=1", "-p", "x=1", status=1)
    assert "not started: b" in result.out
    assert "parameter `x`" in result.err and "parameter `code`" not in result.err


def test_a_backfill_with_no_end_does_one_date(project):
    project.configure(JOB)
    (job,) = project.json("backfill", "j", "--start", "2026-01-02", *NOW)["jobs"]
    assert [unit["label"] for unit in job["units"]] == ["2026-01-02 region=eu", "2026-01-02 region=us"]


def test_a_dry_run_of_a_batch_takes_its_latest_date_or_the_one_given(project):
    project.configure("""
        jobs: {j: {shell: 'echo ${business_date.date}'}}
        groups: {g: [j]}
        batches: {b: {window: {start: 2026-01-01}, stages: [{name: S, groups: [g]}]}}
    """)
    assert "echo 2026-01-10" in project("run", "b", "--dry-run", *NOW).out
    for date in ("2026-01-03", "2026-01-11"):
        assert f"echo {date}" in project("run", "b", "--dry-run", "--date", date, "--now", "2026-01-11T09:00").out


def test_the_project_is_found_from_a_folder_below_it(project, monkeypatch):
    project.configure("jobs: {j: {shell: 'touch here'}}")
    monkeypatch.chdir(project.write("in/deep/a.csv", "").parent)
    assert CliRunner().invoke(command_line, ["run"]).exit_code == 0
    assert (project.root / "here").exists()


def test_a_whole_number_that_no_decimal_holds_is_named_with_the_way_out(project):
    project.configure(f"jobs: {{j: {{sql: create table t as select {-(10**38)} as n}}}}")
    project("run")
    assert "38 digits that a decimal holds. Cast" in project("query", "from t", status=2).text
    assert project.rows("select n::text from t") == [(str(-(10**38)),)]


def test_query_prints_exact_values_and_only_reads(project):
    project.write("a.csv", "id,price\n9007199254740993,0.10\n")
    project.configure("jobs: {j: {from: {files: a.csv}, to: {table: t}}}")
    project("run")
    assert '{"id":9007199254740993,"price":0.10}' in project("query", "select id, price from t", "--json").out
    assert project.rows("select 'nan'::double a, '-inf'::double b, null::double c") == [("nan", "-inf", None)]
    odd = "select interval 1 month a, [interval 2 day] b, 'infinity'::date c"
    assert project.rows(odd) == [("P1M0DT0S", ["P0M2DT0S"], "infinity")]
    as_csv = project("query", "select id, price, 'a,\"b' c, null d, [1] e, '=1' f from t", "--csv").out
    assert as_csv.splitlines() == ["id,price,c,d,e,f", '9007199254740993,0.10,"a,""b",,[1],\'=1']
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
        ("run j --start 2026-01-01", "tidebook backfill"),
        ("run j --stat x", "Did you mean '--stage'?"),
        ("backfill j --start soon", "--start"),
        ("logs 7", "no run 7"),
        ("logs j", "has not run yet"),
        ("logs jj", "Did you mean `j`?"),
        ("status jj", "Did you mean `j`?"),
        ("query 'from orders'", "oaded"),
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


def test_json_that_is_piped_is_utf_8_in_any_locale(project):
    project.configure("jobs: {}")
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    query = project.start("query", "--ledger", "select char(235) as e", "--json", env=ascii_only, encoding="utf-8")
    assert json.loads(finish(query)) == [{"e": "ë"}]
