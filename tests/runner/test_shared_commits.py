"""Small new units share a transaction in DuckDB, and each still ends as it would have alone."""

import os
import shutil
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from support.project import Workspace, finish, wait_until

DAYS = range(1, 21)
FIRST_DAY, ALL_DAYS = ("--now", "2026-01-02"), ("--now", "2026-01-21")
ROWS = "select * from t order by all"


def deliver(project, day, text=None):
    project.write(f"in/2026-01-{day:02}.csv", text or f"id,amount,note\n{day},5,a\n{100 + day},7,b\n")


@pytest.fixture
def days(project):
    """Twenty daily files, of which the first is loaded."""
    project.configure("""
        jobs:
          load:
            window: {start: 2026-01-01}
            from: {files: "in/${window.start.date}.csv"}
            rules: {positive: amount > 0}
            to: {table: t}
          by_hand: {sql: "delete from _tidebook_receipts where unit like '%01-1%'"}
    """)
    for day in DAYS:
        deliver(project, day)
    project("run", "load", *FIRST_DAY)


def copy(project, folder):
    return Workspace(shutil.copytree(project.root, folder))


def statuses(result):
    return [(unit["label"], unit["status"], unit["rows"]) for unit in result["jobs"][0]["units"]]


@pytest.mark.usefixtures("days")
def test_a_kill_at_a_shared_commit_changes_nothing(project, tmp_path):
    alone = copy(project, tmp_path / "alone")
    alone("run", "load", *ALL_DAYS, "--threads", 1)
    only_transactions = {**os.environ, "KILL_IN": "tidebook.engines.database"}
    for boundary in DAYS:
        killed = copy(project, tmp_path / str(boundary))
        runner = killed.start("run", "load", *ALL_DAYS, kill_at=boundary, env=only_transactions)
        finish(runner, status=None)
        killed("run", "load", *ALL_DAYS)
        assert killed.rows(ROWS) == alone.rows(ROWS), boundary
        killed("verify")
        if runner.returncode != -signal.SIGKILL:
            break
    assert boundary > 2 and runner.returncode == 0, "a transaction for each unit would have 38 boundaries"


@pytest.mark.usefixtures("days")
@pytest.mark.parametrize(
    "odd",
    [
        "id,amount,note,more\n9,5,a,x\n",
        "note,id,amount\na,9,5\n",
        "id,amount\n9,5\n",
        "id,amount,note\n9,5.25,a\n",
        "id,amount,note\n9,5,\n",
        "id,amount,note\nnine,5,a\n",
        "id,amount,note\n9,-5,a\n",
        "id,amount,note\n",
    ],
    ids=["new column", "order", "missing column", "wider", "nulls", "misfit", "reject", "empty"],
)
def test_an_odd_unit_and_its_neighbours_end_as_they_would_one_by_one(project, tmp_path, odd):
    deliver(project, 9, odd)
    alone, run = copy(project, tmp_path / "alone"), ("run", "load", "--now", "2026-01-13")
    expected = statuses(alone.json(*run, "--threads", 1, status=None))
    assert statuses(project.json(*run, status=None)) == expected
    assert [status for _, status, _ in expected].count("SUCCESS") >= 10
    assert project.rows(ROWS) == alone.rows(ROWS)
    project("verify")


@pytest.mark.usefixtures("days")
def test_a_column_of_markers_takes_the_type_of_the_units_that_follow(project):
    for day in DAYS:
        deliver(project, day, f"id,amount,note\n{day},5,{'NA' if day == 1 else day}\n")
    project("run", "load", "--full", *FIRST_DAY)
    project("run", "load", "--now", "2026-01-05")
    assert project.rows("select note from t order by id") == [(None,), (2,), (3,), (4,)]


@pytest.mark.usefixtures("days")
def test_the_rejects_of_a_failed_attempt_go_when_its_unit_is_loaded(project):
    deliver(project, 2, "id,amount,note\n2,-5,a\n")
    project("run", "load", "--now", "2026-01-03", status=1)
    assert project.rows("select count(*) from t_rejects") == [(1,)]
    deliver(project, 2)
    project("run", "load", *ALL_DAYS)
    assert project.rows("select (select count(*) from t), count(*) from t_rejects") == [(40, 0)]


@pytest.mark.usefixtures("days")
def test_rows_that_lost_their_receipts_are_replaced_and_not_doubled(project):
    project("run", "load", *ALL_DAYS)
    before = project.rows(ROWS)
    project("run", "by_hand")
    project.lose_ledger()
    assert len(statuses(project.json("run", "load", *ALL_DAYS))) == 10
    assert project.rows(ROWS) == before


def test_windows_that_were_loaded_ahead_are_replaced_in_a_long_run(project, shop):
    project.configure(shop.job)
    now = ("--now", "2026-03-15")
    project("backfill", "orders", "--start", "2026-03-10", "--end", "2026-03-12", *now)
    done = project.json("backfill", "orders", "--start", "2026-01-01", "--end", "2026-03-14", *now)
    assert project.rows("select id from orders order by id") == shop.ids("2026-01-01", "2026-03-15")
    assert len(statuses(done)) == len(shop.days_asked()) - 3, "a window was read twice"


def test_units_that_are_read_do_not_wait_for_slow_ones_or_add_to_the_threads(project, shop):
    project.configure(shop.job)
    project("run", *FIRST_DAY)
    answer, hanging = threading.Event(), []

    def slow_after_four_days(request):
        if request.query["since"] >= "2026-01-05":
            hanging.append(request)
            answer.wait(60)
        return shop.page(request)

    shop.api.on("/orders", slow_after_four_days)
    runner = project.start("run", "--now", "2026-01-12", "--threads", 2)
    assert sum("SUCCESS" in runner.stdout.readline() for _ in range(4)) == 3
    wait_until(lambda: len(hanging) >= 2)
    assert project.rows("select count(*) from orders") == [(16,)] and len(hanging) == 2
    answer.set()
    finish(runner)
    assert project.rows("select id from orders order by id") == shop.ids("2026-01-01", "2026-01-12")


@pytest.mark.usefixtures("days")
def test_a_ledger_that_fails_after_a_shared_commit_fails_the_run_and_is_mended(project):
    def in_ledger(sql):
        with closing(sqlite3.connect(project.root / ".tidebook/ledger.db")) as ledger:
            ledger.executescript(sql)

    in_ledger("create trigger full before update on attempts begin select raise(abort, 'the disk is full'); end")
    assert "the disk is full" in project("run", "load", *ALL_DAYS, status=1).text
    in_ledger("drop trigger full")
    project("run", "load", *ALL_DAYS)
    assert project.rows("select count(*), count(distinct id) from t") == [(40, 40)]
    project("verify")
