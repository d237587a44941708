"""What it costs to keep the books on a command that does next to nothing."""

import json
from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks.bench import HERE, Bench
from benchmarks.contest import Case, Contender, expect, run

FIRST = date(2010, 1, 1)


def _ours(bench: Bench, days: int, top: str = "") -> Contender:
    def check(folder: Path) -> None:
        _each_day_once(days, folder)
        run(
            bench,
            ["tidebook", "query", "--ledger", "--json", "select count(*) n from attempts where status = 'SUCCESS'"],
            folder,
        )
        expect(json.loads((folder / "output").read_text()), [{"n": days}])

    window = f"{{start: {FIRST}, end: {FIRST + timedelta(days - 1)}, every: day}}"
    job = f"{{window: {window}, threads: 2, shell: 'echo ${{window.start.date}} >> days'}}"
    command = ["tidebook", "run", "daily", "--now", FIRST + timedelta(days)]
    return Contender("Tidebook", command, check, f"{top}\njobs:\n  daily: {job}\n")


def _peer(name: str, days: int, **more) -> Contender:
    command = ["python", HERE / f"peers/{name.lower()}_days.py", FIRST, days]
    return Contender(name, command, partial(_each_day_once, days), peer=name.lower(), **more)


def _dates(days: int) -> list[str]:
    return [str(FIRST + timedelta(number)) for number in range(days)]


def _each_day_once(days: int, folder: Path) -> None:
    expect(sorted((folder / "days").read_text().split()), _dates(days))


def daily(bench: Bench, days: int) -> Iterator[Contender]:
    yield _ours(bench, days)
    xargs = ["sh", "-c", "xargs -P 2 -I DAY sh -c 'echo DAY >> days' < wanted"]
    wanted = "\n".join(_dates(days))
    yield Contender(
        "xargs", xargs, partial(_each_day_once, days), prepare=lambda at: (at / "wanted").write_text(wanted)
    )
    yield from (_peer(name, days, target=1) for name in ("Luigi", "Dagster", "Prefect"))


def nothing_to_do(bench: Bench, days: int) -> Iterator[Contender]:
    yield _ours(bench, days)._replace(warm=True)
    yield _peer("Luigi", days, warm=True, target=1.5)
    yield _peer("Dagster", days, warm=True)


def usage(_: Bench, __: int) -> Iterator[Contender]:
    def check(folder: Path) -> None:
        expect((folder / "output").read_text().lower().split()[0], "usage:")

    yield Contender("Tidebook", ["tidebook", "--help"], check, warm=True)
    yield Contender("Luigi", ["luigi", "--help"], check, peer="luigi", warm=True, target=1)


def sqlite_ledger(bench: Bench, days: int) -> Iterator[Contender]:
    yield _ours(bench, days)


def postgres_ledger(bench: Bench, days: int) -> Iterator[Contender]:
    contender = _ours(bench, days, f"ledger: {bench.postgres.url('ledger')}")
    yield contender._replace(prepare=lambda _: bench.postgres.empty("ledger"))


CASES = [
    Case("commands", "{:,} daily runs of a trivial command, 2 at a time", 365, daily),
    Case("nothing-to-do", "{:,} daily runs, all done already", 365, nothing_to_do),
    Case("help", "`--help`", 1, usage),
    Case("sqlite-ledger", "{:,} trivial commands, ledger in SQLite", 2000, sqlite_ledger, counts_units=True),
    Case("postgres-ledger", "{:,} trivial commands, ledger in PostgreSQL", 2000, postgres_ledger, counts_units=True),
]
