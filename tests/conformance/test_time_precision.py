"""Times of every precision are read whole, and no column rounds one."""

import re
from datetime import UTC

import duckdb
import pytest

from tidebook.testing.type_tests import PLACES, time_columns, times

from support.databases import KINDS, new_database, only

TYPES = {
    "duckdb": ("timestamp({})", "timestamptz", "time"),
    "sqlite": ("datetime({})", "timestamptz", "time"),
    "postgresql": ("timestamp({})", "timestamptz({})", "time({})"),
    "mysql": ("datetime({})", "timestamp({}) null", "time({})"),
}


@pytest.fixture(params=KINDS)
def db(request, project):
    return new_database(request, request.param, project.root)


def create(db, table):
    types = (kind.format(places) for places in PLACES for kind in TYPES[db.dialect])
    db(f"create table {table} ({', '.join(map(' '.join, zip(time_columns(), types, strict=True)))})")


def test_columns_of_every_precision_are_read_and_written(project, db):
    create(db, "src")
    create(db, "own")
    values = ", ".join(f"'{value}'" for value in time_columns().values())
    if db.dialect == "mysql":
        db("set time_zone = '+00:00'", f"insert into src values ({values.replace('+00:00', '')})")
    else:
        db(f"insert into src values ({values})")
    project.configure(f"""
        connections: {{db: "{db.url}"}}
        jobs:
          read: {{from: {{connection: db, table: src}}, to: {{table: read}}}}
          write: {{needs: read, from: {{table: read}}, to: {{connection: db, table: own}}}}
          inside: {{needs: write, from: {{connection: db, table: own}}, to: {{connection: db, table: copy}}}}
          back: {{needs: inside, from: {{connection: db, sql: select * from copy}}, to: {{table: back}}}}
    """)
    project("run")
    project("verify")
    with duckdb.connect(project.root / "warehouse.duckdb") as warehouse:
        for table in ("read", "back"):
            (row,) = warehouse.sql(f"select * exclude _unit from {table}").to_arrow_table().to_pylist()
            assert {name: plain(value) for name, value in row.items()} == {
                name: plain(value) for name, value in time_columns().items()
            }


def plain(value):
    """MySQL's `datetime` does not say that it is in UTC."""
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


@only("postgresql", "mariadb", "mysql")
@pytest.mark.parametrize(("source", "places"), [("warehouse", 0), ("db", 2), ("warehouse", 4)])
def test_a_column_of_lower_precision_refuses_a_time_until_it_is_cut(project, db, source, places):
    wall, _, clock = (kind.format(places) for kind in TYPES[db.dialect])
    db(f"create table t (wall {wall}, clock {clock})")
    moment, _, of_day = times(places + 1)
    query = f"select timestamp '{moment}' as wall, time '{of_day}' as clock"
    cuts = []
    for status in (1, 1, 0):
        project.configure(f"""
            connections: {{db: "{db.url}"}}
            jobs:
              load:
                from: {{connection: {source}, sql: "{query}"}}
                to: {{connection: db, table: t}}
                {f"derive: {{{', '.join(cuts)}}}" if cuts else ""}
        """)
        cuts += re.findall(r"`derive: \{(.+?)\}`", project("run", status=status).text)[:1]
    ((wall, clock),) = db("select wall, clock from t")
    assert (wall, str(clock)) == (times(places)[0], str(times(places)[2]))
