"""A run that was killed reads the same everywhere, before any other run has recorded its death."""

import sqlite3
from contextlib import closing

import pytest

import tidebook

from support.project import finish, wait_until


@pytest.mark.usefixtures("any_ledger")
@pytest.mark.parametrize("half_taken_over", [False, True])
def test_a_killed_run_is_aborted_in_every_report_and_filter(project, half_taken_over):
    project.configure("""
        jobs: {j: {shell: 'touch began; until [ -e go ]; do sleep 0.05; done'}}
        groups: {g: {jobs: [j]}}
        batches: {b: {window: {start: 2026-01-01, end: 2026-01-01}, stages: [{name: s, groups: g}]}}
    """)
    runs = tidebook.Project(project.root).runs
    process = project.start("run", "b")
    try:
        wait_until((project.root / "began").exists)
        assert [run["id"] for run in project.json("history", "--status", "RUNNING")] == [1]
        process.kill()
    finally:
        project.write("go", "")
    finish(process, None)
    if half_taken_over and project.ledger:
        project.ledger("update tidebook.runs set status = 'ABORTED'")
    elif half_taken_over:
        with closing(sqlite3.connect(project.root / ".tidebook/ledger.db")) as ledger, ledger:
            ledger.execute("update runs set status = 'ABORTED'")

    assert project.json("history", "--status", "RUNNING") == []
    (run,) = project.json("history", "--status", "ABORTED")
    assert [run["status"], *(attempt["status"] for attempt in run["attempts"])] == ["ABORTED", "ABORTED"]
    detail = runs.get(1, status="ABORTED")
    assert (detail.counts, len(detail.attempts.items)) == ({"ABORTED": 1}, 1)
    assert {step.status for step in detail.steps} == {"ABORTED"}
    assert [len(runs.attempts(status=status).items) for status in ("RUNNING", "ABORTED")] == [0, 1]
    assert "Run 1 died during this stage." in project("status", "b", "--json", status=None).out
