"""After an edit that applies only from now on, `status` shows which windows were built before it."""

import re

NOW = ("--now", "2026-01-06")


def older(project):
    notices = " ".join(project.json("status", *NOW)["jobs"][0]["notices"])
    return (found := re.search(r"older definition: (.*?)\. To redo", notices)) and found[1]


def test_status_shows_the_windows_of_another_definition_until_they_are_redone(project, any_ledger):
    project.configure("jobs: {j: {window: {start: 2026-01-01}, shell: echo one}}")
    project("run", "--now", "2026-01-04")
    assert older(project) is None
    project.edit("one", "two")
    assert older(project) == "3 units (2026-01-01 to 2026-01-03)"
    project("run", "--quiet", *NOW)
    project("backfill", "j", "--start", "2026-01-01", "--end", "2026-01-01", *NOW)
    assert older(project) == "2 units (2026-01-02 to 2026-01-03)"
    project.edit("two", "one")
    assert older(project) == "3 units (2026-01-01, 2026-01-04 to 2026-01-05)"
    project.edit("{j:", "{k:")
    project("rename", "j", "k")
    project("run", *NOW)
    assert older(project) == "3 units (2026-01-01, 2026-01-04 to 2026-01-05)"
    project("run", "k", "--full", *NOW)
    assert older(project) is None


def test_comments_and_formatting_of_sql_are_no_edit(project):
    project.configure("""jobs: {j: {window: {start: 2026-01-05}, sql: "select ${window.start}, 'a'"}}""")
    project("run", *NOW)
    project.edit("select ", "SELECT /* the day */  ")
    assert older(project) is None and "edited" not in project("run", *NOW).err
    project.edit("'a'", "'A'")
    assert older(project) == "1 unit (2026-01-05)" and "edited" in project("run", *NOW).err


def test_an_edit_of_a_source_outlasts_a_failed_rebuild(project, shop):
    project("run", *NOW)
    project.edit("query: {", "query: {v: 2, ")
    shop.broken_days = {"2026-01-02"}
    project("run", "orders", "--full", *NOW, status=1)
    assert older(project) == "5 units (2026-01-01 to 2026-01-05)"


def test_a_watermark_load_keeps_older_rows_until_a_rebuild(project):
    project.configure("""
        connections: {app: "sqlite:///app.db"}
        jobs:
          j:
            from: {connection: app, sql: "select 1 as id, 'a' as name", watermark: id}
            to: {table: t, key: id}
    """)
    project.write("app.db", "")
    project("run", *NOW)
    project.edit("'a'", "mistake")
    project("run", *NOW, status=1)
    project.edit("mistake", "'a'")
    project("run", *NOW)
    assert older(project) is None
    project.edit("'a'", "'b'")
    project("run", *NOW)
    assert older(project) == "1 unit"
    project("run", "j", "--full", *NOW)
    assert older(project) is None
