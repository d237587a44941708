"""A unit arrives whole, once, or not at all."""

import itertools
import os
import shutil

import pytest

from support.killed import DESTINATIONS
from support.project import finish, wait_until

FIRST, SECOND = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}], [{"id": 3, "v": "c"}]
BOTH = [(1, "a"), (2, "b"), (3, "c")]

GATED = """
import json, os, time
from pathlib import Path

def rows():
    found = [json.loads(line) for line in Path(__file__).with_name("rows.jsonl").read_text().splitlines()]
    if gate := os.environ.get("GATE"):
        Path(gate + ".reached").touch()
        while not Path(gate).exists():
            time.sleep(0.02)
    yield from found
"""


def two_days(load, **job):
    load.configure(days=2, **job)
    load.deliver(1, *FIRST)
    load.deliver(2, *SECOND)


def test_a_rerun_replaces_the_units_own_rows_and_no_others(load):
    two_days(load)
    load.run()
    assert load.rows("id", "v") == BOTH
    load.deliver(1, {"id": 1, "v": "new"})
    load.redo(1)
    assert load.rows("id", "v") == [(1, "new"), (3, "c")]
    load.verify()


def test_a_rerun_that_finds_nothing_keeps_the_rows_unless_that_is_allowed(load):
    two_days(load)
    load.run()
    load.deliver(1)
    assert "allow_empty" in load.redo(1, status=1).text
    assert load.rows("id", "v") == BOTH
    load.configure(days=2, to={"allow_empty": True})
    load.redo(1)
    assert load.rows("id", "v") == [(3, "c")]
    load.verify()


def test_a_unit_that_fails_publishes_nothing(load):
    two_days(load, rules={"small": "id < 10"})
    load.run()
    load.deliver(1, {"id": 1, "v": "new"}, {"id": 11, "v": "too big"})
    load.redo(1, status=1)
    assert load.rows("id", "v") == BOTH


def test_a_unit_too_large_for_memory_publishes_nothing_until_its_last_value_fits(load):
    rows = [{"id": id, "v": f"{id:04}" + "x" * 20_000} for id in range(500)]
    load.configure()
    load.deliver(1, *FIRST)
    load.run()
    load.deliver(1, *rows, {"id": 0.1, "v": "wide"}, {"id": 10**38, "v": "wide"}, {"id": 10**38 + 1, "v": "wide"})
    assert "column `id`" in load.redo(1, status=1).text
    assert load.rows("id", "v") == BOTH[:2]

    load.deliver(1, *rows)
    load.redo(1)
    assert load.rows("id", "v") == [(row["id"], row["v"]) for row in rows]
    load.verify()


def test_the_receipts_restore_a_ledger_that_was_deleted(load):
    two_days(load)
    load.run()
    shutil.rmtree(load.project.root / ".tidebook")
    load.deliver(1, {"id": 9, "v": "would show a second read"})
    load.run()
    assert load.rows("id", "v") == BOTH
    load.verify()


def test_a_destination_that_was_wiped_is_loaded_again(load):
    two_days(load)
    load.run()
    load.destination.wipe(load.project)
    load.run()
    assert load.rows("id", "v") == BOTH
    load.verify()


def test_verify_finds_and_repairs_damage(load):
    two_days(load)
    load.run()
    load.destination.damage(load.project)
    assert "2026-01-01" in load.verify(status=1).text
    load.verify("--repair")
    assert load.rows("id", "v") == BOTH


@pytest.mark.mode("swap")
def test_a_full_run_shows_the_old_rows_until_all_of_it_has_succeeded(load):
    two_days(load)
    load.run()
    load.deliver(1, {"id": 1, "v": "new"})
    load.project.write("in/2026-01-02.jsonl", "{broken\n")
    load.run("--full", status=1)
    assert load.rows("id", "v") == BOTH
    load.deliver(2, *SECOND)
    load.run("--full")
    assert load.rows("id", "v") == [(1, "new"), (3, "c")]
    load.verify()


def test_a_stale_attempt_cannot_commit_over_a_newer_one(load, tmp_path, monkeypatch):
    """The two runners have a ledger each, so only the destination can keep them apart."""
    project = load.project
    load.configure(**{"from": {"python": "gated:rows"}})
    project.write("gated.py", GATED)
    project.write("rows.jsonl", '{"id": 1, "v": "stale"}\n')
    gate = tmp_path / "gate"
    with monkeypatch.context() as patch:
        patch.setenv("GATE", str(gate))
        slow = project.start("run", "load")
    wait_until(lambda: gate.with_suffix(".reached").exists() or slow.poll() is not None)
    project.write("rows.jsonl", '{"id": 1, "v": "fresh"}\n')
    project.edit('"jobs"', '"ledger": "sqlite:///other.db", "jobs"')
    load.run()
    gate.touch()
    finish(slow)
    assert load.rows("id", "v") == [(1, "fresh")]


def test_a_kill_at_any_commit_leaves_a_whole_unit_and_the_next_run_finishes(load):
    old, new = [(1, "a"), (2, "b")], [(1, "new"), (4, "new")]
    load.configure()
    left_by_kills, only_destinations = [], {**os.environ, "KILL_IN": DESTINATIONS}
    for boundary in itertools.count(1):
        load.deliver(1, *FIRST)
        load.redo(1)
        load.deliver(1, *({"id": id, "v": v} for id, v in new))
        process = load.project.start(
            "backfill", "load", "--start", "2026-01-01", "--end", "2026-01-01", kill_at=boundary, env=only_destinations
        )
        finish(process, status=None)
        if process.returncode == 0:
            break
        left_by_kills.append(load.rows("id", "v"))
        assert left_by_kills[-1] in (old, new)
        load.redo(1)
        assert load.rows("id", "v") == new
        load.verify()
    assert old in left_by_kills and new in left_by_kills
