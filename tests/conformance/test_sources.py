"""A built-in source passes the suite that plug-ins use."""

import sqlite3
from contextlib import closing

from tidebook.testing import SourceHarness, SourceSuite


class Table(SourceHarness):
    connections = {"there": "there.sqlite"}
    source = {"connection": "there", "table": "events", "time_column": "at"}
    incremental_source = {"connection": "there", "table": "events", "watermark": "id"}

    def execute(self, sql, *values):
        with closing(sqlite3.connect(self.project.root / "there.sqlite", isolation_level=None)) as database:
            database.execute("create table if not exists events (id integer primary key, label text, at timestamptz)")
            database.execute(sql, values)

    def add(self, label, at):
        self.execute("insert into events (label, at) values (?, ?)", label, at.isoformat())

    def damage(self):
        self.execute("drop table events")


class TestBuiltIn(SourceSuite):
    harnesses = (Table,)
