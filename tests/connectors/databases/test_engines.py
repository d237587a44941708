"""What every engine provides, and engines from other packages."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tidebook.config.tables import TableName
from tidebook.engines.opening import open_database

PLUGIN = """
    from tidebook.connectors import Engine

    class PocketEngine(Engine):
        name = "Pocket"
        scheme = "pocket"
        dialect = "sqlite"
        pool = "pocket_engine.pool:PocketPool"
        suffixes = (".pocket",)
        is_local_file = True
"""
POOL = """
    from tidebook.engines.sqlite.adapter import SQLite
    from tidebook.engines.sqlite.pool import SQLitePool

    class Pocket(SQLite):
        def __init__(self, connection, address, context):
            super().__init__(connection, address, context)
            connection.create_function("engine_name", 0, lambda: address.engine.name)

    class PocketPool(SQLitePool):
        adapter = Pocket
"""
ENTRY_POINTS = """
    [tidebook.engines]
    pocket = pocket_engine:PocketEngine
    pkt = pocket_engine:PocketEngine
    wrong = pocket_engine.pool:PocketPool
"""


@pytest.fixture
def plugin(project, monkeypatch):
    project.write("site/pocket_engine/__init__.py", PLUGIN)
    project.write("site/pocket_engine/pool.py", POOL)
    project.write("site/pocket_engine-1.0.dist-info/METADATA", "Name: pocket-engine\nVersion: 1.0\n")
    project.write("site/pocket_engine-1.0.dist-info/entry_points.txt", ENTRY_POINTS)
    monkeypatch.syspath_prepend(project.root / "site")


def test_another_package_can_add_an_engine(project, plugin):
    project.write("orders.csv", "id,amount\n1,2.50\n2,4.25\n")
    project.configure("""
        connections: {warehouse: "pocket:///shop.pocket", by_alias: "pkt:///shop.pocket", by_suffix: shop.pocket}
        jobs:
          orders: {from: {files: orders.csv}, to: {table: orders, key: id}}
          totals: {from: {sql: "select count(*) as n, engine_name() as engine from orders"}, to: {table: totals}}
    """)
    project("run")
    project("verify")
    for connection in ("warehouse", "by_alias", "by_suffix"):
        assert project.rows("select n, engine from totals", "--connection", connection) == [(2, "Pocket")]
    with closing(sqlite3.connect(project.root / "shop.pocket", isolation_level=None)) as connection:
        connection.execute("update orders set amount = '9.99' where id = 1")
    assert "orders" in project("verify", status=1).text


def test_an_entry_point_that_is_no_engine_is_named(project, plugin):
    project.configure("connections: {warehouse: 'wrong://host/shop'}\njobs: {nothing: {shell: 'true'}}")
    expected = "The plug-in `wrong` (pocket_engine.pool:PocketPool, in tidebook.engines) is not a subclass of Engine."
    assert expected in project("query", "select 1", status=2).text


def test_transactions_that_lock_several_tables_take_turns_and_do_not_deadlock(db, context):
    db("create table counter (n integer)", "insert into counter values (0)")
    a, b, c = (TableName("shop", name) for name in "abc")

    def count(locks):
        with open_database(context, "db") as database:
            for _ in range(10):
                with database.transaction(*locks):
                    ((n,),) = database.fetch("select n from counter")
                    database.execute(f"update counter set n = {n + 1}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, [(a, b), (b, a, b), (c, b), (c, a)]))
    with open_database(context, "db") as database:
        assert database.fetch("select n from counter") == [(40,)]
