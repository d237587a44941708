"""A unit that counts as done has its rejected rows."""

import itertools
import json
import os

import pytest

from support.killed import DESTINATIONS
from support.project import finish

SMALL = {"rules": {"small": "id < 100"}, "tolerate": 1}


def rejected(load):
    return sorted(json.loads(row["raw"])["id"] for row in load.destination.rejects(load.project))


def test_a_kill_at_any_commit_loses_no_rejects(load):
    """Each kill meets a day that is new, and only a plain run follows it."""
    only_destinations = {**os.environ, "KILL_IN": DESTINATIONS}
    for day in itertools.count(1):
        load.configure(days=day, **SMALL)
        load.deliver(day, {"id": day}, {"id": 100 + day})
        finish(process := load.project.start("run", "load", kill_at=day, env=only_destinations), status=None)
        load.run()
        if process.returncode == 0:
            break
    assert day > 2
    assert load.rows("id") == [(id,) for id in range(1, day + 1)]
    assert rejected(load) == list(range(101, 101 + day))


@pytest.mark.mode("swap")
def test_rejects_are_swapped_in_with_the_rows_of_a_full_run(load):
    load.configure(days=2, **SMALL)
    load.deliver(1, {"id": 1}, {"id": 101})
    load.deliver(2, {"id": 2}, {"id": 102})
    load.run()
    load.deliver(1, {"id": 1}, {"id": 111})
    load.project.write("in/2026-01-02.jsonl", b"\xff\x00")
    load.run("--full", status=1)
    assert 101 in rejected(load)
    load.deliver(2, {"id": 2})
    load.run("--full")
    assert rejected(load) == [111]


@pytest.mark.mode("append")
def test_append_keeps_the_rejects_of_earlier_runs(load):
    load.configure(to={"mode": "append"}, **SMALL)
    for rows in ([1, 101], [2, 102], [3]):
        load.deliver(1, *({"id": id} for id in rows))
        load.redo(1)
    assert rejected(load) == [101, 102]
