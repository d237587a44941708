"""For random queries and changes, the analysis finds every window whose result changes."""

import re
import sqlite3
from collections import Counter
from contextlib import closing
from random import Random

import pytest

from tidebook.rows.embedded_duckdb import connect_duckdb
from tidebook.sql.reads import Relation, fill_slots, slot_literal
from tidebook.sql.window_bounds import find_reads

from support.effort import seeds
from support.random_queries import DIMENSION, FACTS, Calendar, Queries, random_row

WINDOWS, CHANGES = range(3), 10
COLUMNS = dict.fromkeys(FACTS, ("id", "k", "v", "t")) | {DIMENSION: ("id", "k", "v")}


class Case:
    """One query, on tables that change."""

    def __init__(self, connection, dialect, seed):
        self.random, self.connection = Random(seed), connection
        self.calendar = calendar = Calendar(self.random, dialect)
        if dialect == "duckdb":
            connection.execute(f"set timezone = '{calendar.zone.key}'")
        for table, columns in COLUMNS.items():
            for name in (table, f"changed_{table}"):
                types = (f"{column} {calendar.type if column == 't' else 'bigint'}" for column in columns)
                connection.execute(f"create table {name} ({', '.join(types)})")
            self.insert(table, [self.new_row(table, id) for id in range(7 if table in FACTS else 4)])
        view = f"create view seen as {Queries(self.random, calendar, FACTS, is_windowed=False).query()}"
        connection.execute(view)
        ((view,),) = connection.execute("select sql from sqlite_master where name = 'seen'").fetchall()
        self.sql = Queries(self.random, calendar, [*FACTS, *FACTS, "seen"], is_windowed=True).query()
        self.description = f"seed {seed}\n{view}\n{self.sql}"

        catalog = {(name,): Relation(name, ("", name), name, columns) for name, columns in COLUMNS.items()}
        catalog["seen",] = Relation("seen", ("", "seen"), "seen", ("k", "v", "t"), view)
        self.slots = list(dict.fromkeys(re.findall(r"\$\{.*?\}", self.sql)))
        with_slots = re.sub(r"\$\{.*?\}", lambda found: slot_literal(self.slots.index(found[0])), self.sql)
        kinds = ["window" if "epoch" in slot else "time" for slot in self.slots]
        self.analysis = find_reads(with_slots, dialect, kinds, catalog.get)

    def new_row(self, table, id):
        row = {"id": id, **random_row(self.random, self.calendar, len(WINDOWS))}
        return {column: row[column] for column in COLUMNS[table]}

    def insert(self, table, rows):
        values = ", ".join(str(tuple(row.values())).replace("None", "null") for row in rows)
        self.connection.execute(f"insert into {table} values {values}")

    def change(self):
        """Change a few rows, and keep their old and new images. Returns the tables."""
        random, execute = self.random, self.connection.execute
        changed = random.choices([read.table for read in self.analysis.reads], k=random.choice([1, 1, 2, 4]))
        for table in COLUMNS:
            execute(f"delete from changed_{table}")
        for table in changed:
            row = self.new_row(table, random.randrange(8 if table in FACTS else 5))
            log = f"insert into changed_{table} select * from {table} where id = {row['id']}"
            execute(log)
            if (column := random.choice([*row, *row, None])) in ("id", None):
                execute(f"delete from {table} where id = {row['id']}")
            else:
                execute(f"update {table} set {column} = ? where id = {row['id']}", [row[column]])
            if column == "id":
                self.insert(table, [row])
            execute(log)
        return changed

    def rows(self, sql, window):
        sql = self.calendar.fill(fill_slots(sql, self.slots.__getitem__), window)
        as_text = "select columns(*)::text" if self.calendar.dialect == "duckdb" else "select *"
        return Counter(self.connection.execute(f"{as_text} from ({sql})").fetchall())

    def matching(self, read, rows, columns, conditions, window):
        values = ", ".join(["1", *(f"r.{column}" for column in columns)])
        where = " and ".join(f"({one})" for one in ("true", read.join_condition, read.in_window, *conditions) if one)
        return self.rows(f"select {values} from {rows} r{read.joined and ', '}{read.joined} where {where}", window)

    def fingerprint(self, read, window):
        return self.matching(read, read.table, read.columns, [read.filter], window)

    def is_located(self, read, window):
        """As in a run, the row must also lie within the bounds of a longer range of windows."""
        if not read.locating_columns:
            return True
        bounds = ((read.from_window, window - 1), (read.until_window, window + 1))
        within = [self.calendar.fill(fill_slots(sql, self.slots.__getitem__), other) for sql, other in bounds]
        logged = f"(select {', '.join(read.locating_columns)} from changed_{read.table})"
        return bool(self.matching(read, logged, (), within, window))


def check(case):
    reads = case.analysis.reads
    assert (case.analysis.snapshot, case.analysis.varies) == (None, None), case.description
    results = {window: case.rows(case.sql, window) for window in WINDOWS}
    baselines = {(read, window): case.fingerprint(read, window) for read in reads for window in WINDOWS}
    for _ in range(CHANGES):
        changed = case.change()
        for window in WINDOWS:
            located = (read for read in reads if read.table in changed and case.is_located(read, window))
            if any(case.fingerprint(read, window) != baselines[read, window] for read in located):
                results[window] = case.rows(case.sql, window)
                baselines |= {(read, window): case.fingerprint(read, window) for read in reads}
            else:
                assert case.rows(case.sql, window) == results[window], "\n".join([case.description, *map(str, reads)])


@pytest.mark.parametrize("seed", seeds(16))
def test_every_changed_window_is_found_on_duckdb(seed):
    with closing(connect_duckdb(threads=1)) as connection:
        check(Case(connection, "duckdb", seed))


@pytest.mark.parametrize("seed", seeds(300))
def test_every_changed_window_is_found_on_sqlite(seed):
    with closing(sqlite3.connect(":memory:")) as connection:
        check(Case(connection, "sqlite", seed))
