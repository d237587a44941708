"""Keeping five daily models right after their source has changed."""

import shutil
from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.bench import HERE, Bench
from benchmarks.contest import Case, Contender, expect, run

DAYS, FIRST = 1000, date(2020, 1, 1)
NOW = ["--now", FIRST + timedelta(DAYS)]
CHANGED_DAYS = (100, 500, 900)

_DAY = "${window.start.date}::date as day"
_IN_WINDOW = "placed_at >= ${window.start} and placed_at < ${window.end}"
MODELS = {
    "daily": f"select {_DAY}, status, count(*) as n, sum(amount) as total from orders where {_IN_WINDOW} group by all",
    "countries": f"select {_DAY}, country, sum(amount) as total from orders join customers c on c.id = customer "
    f"where {_IN_WINDOW} group by all",
    "weekly": f"select {_DAY}, sum(amount) as total from orders "
    "where placed_at >= ${window.start.minus('P6D')} and placed_at < ${window.end}",
    "largest": f"select {_DAY}, customer, sum(amount) as total from orders where {_IN_WINDOW} "
    "group by all order by total desc, customer limit 10",
    "month_to_date": f"select {_DAY}, sum(total) as total from daily "
    "where daily.day >= date_trunc('month', ${window.start.date}::date) and daily.day < ${window.end.date}",
}

_SUMS = "select placed_at::date as day, sum(amount) as total from orders group by all"
EXPECTED = {
    "daily": "select placed_at::date, status, count(*), sum(amount) from orders group by all",
    "countries": "select placed_at::date, country, sum(amount) from orders join customers c on c.id = customer "
    "group by all",
    "weekly": f"select day, sum(total) over (order by day rows 6 preceding) from ({_SUMS})",
    "largest": "select * from (select placed_at::date as day, customer, sum(amount) as total from orders group by all) "
    "qualify row_number() over (partition by day order by total desc, customer) <= 10",
    "month_to_date": f"select day, sum(total) over (partition by date_trunc('month', day) order by day) from ({_SUMS})",
}

LOADS = """jobs:
  orders: {from: {files: 'in/orders-*.parquet'}, to: {table: orders, key: id, mode: merge}}
  customers: {from: {files: in/customers.parquet}, to: {table: customers}}
"""
PROJECT = LOADS + "".join(
    f'  {name}: {{window: {{start: {FIRST}}}, from: {{sql: "{sql}"}}, to: {{table: {name}}}}}\n'
    for name, sql in MODELS.items()
)


def _write_orders(path: Path, rows: int, which: str = "true", extra: int = 0) -> None:
    """Orders are numbered in order of time."""
    duckdb.sql(
        f"select i as id, timestamp '{FIRST}' + to_seconds(i * {DAYS * 86400} // {rows}) as placed_at, "
        f"i * 7919 % 50000 as customer, ['new', 'paid', 'sent'][i % 3 + 1] as status, "
        f"i * 31 % 997 + {extra} as amount, "
        f"md5(i::varchar) as note from range({rows}) t(i) where {which}"
    ).write_parquet(str(path))


def _build(bench: Bench, rows: int, project: str, folder: Path) -> None:
    (folder / "in").mkdir()
    _write_orders(folder / "in/orders-1.parquet", rows)
    customers = "select i as id, 'country ' || i % 20 as country from range(50000) t(i)"
    duckdb.sql(customers).write_parquet(str(folder / "in/customers.parquet"))
    (folder / "tidebook.yml").write_text(project)
    run(bench, ["tidebook", "run", *NOW], folder)


def _after_change(bench: Bench, rows: int, project: str, which: str | None) -> dict:
    """A project that is up to date, and then gets a file of changed orders."""
    formats = "".join(path.read_text() for path in sorted((HERE.parent / "src/tidebook/ledger/migrations").iterdir()))
    kept = bench.kept(f"models-{rows}", project + formats, partial(_build, bench, rows, project))

    def prepare(folder: Path) -> None:
        shutil.copytree(kept, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("in", "logs"))
        (folder / "in").mkdir()
        for path in (kept / "in").iterdir():  # A copy or a hard link would count as a new version of the file.
            (folder / "in" / path.name).symlink_to(path)
        if which:
            _write_orders(folder / "in/orders-2.parquet", rows, which, extra=1000)

    return {"project": project, "prepare": prepare}


def _check(changed: int, models: dict[str, str], folder: Path) -> None:
    with duckdb.connect(folder / "warehouse.duckdb", read_only=True) as warehouse:
        expect(warehouse.sql("select count(*) from orders where amount >= 1000").fetchall(), [(changed,)])
        for name, query in models.items():
            table = f"select * exclude (_unit) from {name}"
            differing = f"({table} except all ({query})) union all (({query}) except all {table})"
            expect((name, warehouse.sql(differing).fetchall()), (name, []))


def corrections(bench: Bench, rows: int) -> Iterator[Contender]:
    firsts = [day * rows // DAYS for day in CHANGED_DAYS]
    which = f"i in ({', '.join(str(firsts[n % 3] + n // 3) for n in range(100))})"
    changed, check = _after_change(bench, rows, PROJECT, which), partial(_check, 100, EXPECTED)
    yield Contender("Tidebook", ["tidebook", "run", *NOW], check, **changed)
    rebuild = ["tidebook", "run", *MODELS, "--full", *NOW]
    yield Contender("Tidebook, with `--full` on the models", rebuild, check, target=0.2, **changed)


def tracked_merge(every: int, bench: Bench, rows: int) -> Iterator[Contender]:
    command, check = ["tidebook", "run", "orders", *NOW], partial(_check, len(range(0, rows, every)), {})
    yield Contender("Tidebook", command, check, **_after_change(bench, rows, PROJECT, f"i % {every} = 0"))
    alone = _after_change(bench, rows, LOADS, f"i % {every} = 0")
    yield Contender("Tidebook, with no model on the table", command, check, target=1.15, **alone)


def nothing_changed(bench: Bench, rows: int) -> Iterator[Contender]:
    command = ["tidebook", "run", *NOW]
    unchanged = partial(_after_change, bench, rows, which=None)
    yield Contender("Tidebook", command, partial(_check, 0, EXPECTED), warm=True, **unchanged(PROJECT))
    yield Contender("Tidebook, with no models", command, partial(_check, 0, {}), warm=True, **unchanged(LOADS))


CASES = [
    Case("corrections", "five models on {:,} rows in 1,000 days, after 100 rows changed in 3", 10_000_000, corrections),
    # A commit lists its rows if they are at most a twentieth of the table, so that is where tracking costs most.
    Case("tracked-merge", "a merge of a twentieth of those {:,} rows", 10_000_000, partial(tracked_merge, 20)),
    Case("small-merge", "a merge of a thousandth of those {:,} rows", 10_000_000, partial(tracked_merge, 1000)),
    Case("no-change", "a run of those models on {:,} rows with nothing to do", 10_000_000, nothing_changed),
]
