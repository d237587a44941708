"""PostgreSQL computes the checksums of a model's table itself. A table keeps the kind that its receipts have."""

import json

import pytest

from support.databases import new_database

pytestmark = pytest.mark.server

QUERY = {"connection": "db", "sql": "select id, amount from facts where day = ${window.start.date}"}


@pytest.fixture
def db(request, project):
    db = new_database(request, "postgresql", project.root)
    db(
        "create table facts (day date, id int, amount numeric)",
        "insert into facts values ('2026-01-01', 1, 1.5), ('2026-01-01', 2, 2), ('2026-01-02', 1, 3)",
        "insert into facts values ('2026-01-03', 2, 4)",
    )
    return db


def configure(project, db, **more):
    model = {"window": {"start": "2026-01-01"}, "from": QUERY, "to": {"connection": "db", "table": "t", "key": "id"}}
    project.configure(json.dumps({"connections": {"db": db.url}, "jobs": {"model": model | more}}))


def native(db):
    """For each unit that has rows, whether its checksum is PostgreSQL's."""
    return [one for (one,) in db("select held_checksum like 'pg1:%' from _tidebook_receipts where held_rows > 0")]


def assert_damage_shows(project, db):
    project("verify")
    db("update t set amount = amount + 1 where id = 1")
    assert "other values" in project("verify", status=1).text
    project("verify", "--repair")


def test_a_model_gets_native_checksums_and_rows_from_outside_join_them(project, db):
    configure(project, db)
    project("run", "--now", "2026-01-03")
    assert native(db) == [True, True]
    configure(project, db, rules={"positive": "amount > 0"})  # Now the rows pass through the runner.
    project("run", "--now", "2026-01-04")
    assert native(db) == [True, True]
    assert_damage_shows(project, db)


def test_a_table_with_the_checksums_of_earlier_releases_keeps_them_until_it_is_rebuilt(project, db):
    configure(project, db, rules={"positive": "amount > 0"})
    project("run", "--now", "2026-01-03")
    configure(project, db)
    project("run", "--now", "2026-01-04")
    assert native(db) == [False, False]
    assert_damage_shows(project, db)
    project("run", "--full", "--now", "2026-01-04")
    assert native(db) == [True, True]
    assert_damage_shows(project, db)
