"""The tracking state that ledger format 4 and its warehouse hold is read as it was meant. make.py has its history."""

from pathlib import Path

import pytest

from support.dumps import change_source, kept_units, restore_project, run_days

NOW = ("--now", "2026-03-04")


@pytest.fixture
def released(tmp_path):
    return restore_project(Path(__file__).with_name("format_4"), tmp_path / "released")


def totals(project, table):
    return [total for (total,) in project.rows(f"select total from {table} order by day")]


def test_a_logged_change_is_followed_and_marks_keep_their_meaning(released):
    assert [run["status"] for run in released.json("history")] == ["SUCCESS", "WARNING", "SUCCESS"]
    assert kept_units(released, "outdated", *NOW)["command"] == ["1"]
    assert kept_units(released, "frozen", *NOW) == {"by_country": ["2"], "daily_visits": ["1"]}
    assert "before changes were tracked" not in released("status", *NOW).out
    assert run_days(released, *NOW, status=3) == {"daily": [3], "by_country": [3]}
    assert totals(released, "daily") == [11, 10, 13]
    assert len(released.lines("commands.txt")) == 3
    released.edit("    to: {table: by_country}", "    to: {table: by_country}\n    restate: true")
    assert run_days(released, *NOW) == {"by_country": [2]}


def test_the_warehouse_alone_says_what_is_stale_and_what_is_frozen(released):
    released.lose_ledger()
    models = ("daily", "by_country", "daily_visits")
    assert run_days(released, *models, *NOW, status=3) == {"daily": [3], "by_country": [3]}
    assert kept_units(released, "frozen", *models, *NOW) == {"by_country": ["2"], "daily_visits": ["1"]}


def test_a_model_whose_inputs_are_unchanged_is_skipped_and_a_watermark_goes_on(released):
    change_source(released, "insert into orders values (9, '2026-03-02', 1, 1, 6)")
    jobs = released.json("run", "orders", "lifetime", *NOW)["jobs"]
    assert {job["name"]: [unit["rows"] for unit in job["units"]] for job in jobs if job["units"]} == {"orders": [2]}


def test_a_changed_file_is_seen_and_an_outranked_row_comes_back(released):
    released.write("prices/2026-03-03.csv", "product,price\nproduct 3,9\n")
    assert run_days(released, "prices", *NOW) == {"prices": [3]}
    assert released.rows("select price from prices where product = 'tea'") == [(2,)]
    released("verify", "prices")


def test_the_previous_table_can_be_put_back(released):
    assert totals(released, "daily_visits") == [2, 3, 3]
    released("revert", "daily_visits")
    assert totals(released, "daily_visits") == [2, 2, 2]
    released("verify", "daily_visits")
