"""Looking at a project that has a long history."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks.bench import HERE, Bench
from benchmarks.contest import Case, Contender, expect, run

FIRST = datetime(2000, 1, 1, tzinfo=UTC)
MINUTE = 60_000_000
PROJECT = f"jobs:\n  tick: {{window: {{start: {FIRST.date()}, every: PT1M}}, shell: 'true'}}\n"


def _after(units: int) -> list[str]:
    return ["--now", (FIRST + timedelta(minutes=units)).isoformat()]


def _finish(bench: Bench, units: int, folder: Path) -> None:
    """Run the first unit, and copy its rows in the ledger for all the others."""
    (folder / "tidebook.yml").write_text(PROJECT)
    run(bench, ["tidebook", "run", "tick", *_after(1)], folder)
    moved = dict.fromkeys(("window_start", "window_end", "as_of"), f" + n * {MINUTE}")
    moved |= {"id": " + n", "attempt_id": " + n", "token": " || n"}
    with closing(sqlite3.connect(folder / ".tidebook/ledger.db")) as ledger, ledger:
        for table in ("attempts", "units"):
            columns = [name + moved.get(name, "") for _, name, *_ in ledger.execute(f"pragma table_info({table})")]
            ledger.execute(
                f"with recursive copies(n) as (select 1 union all select n + 1 from copies where n + 1 < {units}) "
                f"insert into {table} select {', '.join(columns)} from (select * from {table} limit 1), copies"
            )
        ledger.execute(f"update spans set span_end = span_start + {units * MINUTE}")


def look(command: str, bench: Bench, units: int) -> Iterator[Contender]:
    migrations = sorted((HERE.parent / "src/tidebook/ledger/migrations").glob("*.sql"))
    kept = bench.kept(f"ledger-{units}", "".join(map(Path.read_text, migrations)), partial(_finish, bench, units))

    def check(done: int, folder: Path) -> None:
        printed = json.loads((folder / "output").read_text())
        if command == "plan":
            expect([datetime.fromisoformat(unit["start"]) for unit in printed], [FIRST + timedelta(minutes=done)])
        else:
            counts = printed["jobs"][0]["units"]
            expect((counts["done"], counts["missing"]), (done, 1))

    def link(folder: Path) -> None:
        (folder / ".tidebook").symlink_to(kept / ".tidebook")

    full, empty = (["tidebook", command, "tick", "--json", *_after(done + 1)] for done in (units, 0))
    yield Contender("Tidebook", full, partial(check, units), PROJECT, link)
    yield Contender("Tidebook, with an empty ledger", empty, partial(check, 0), PROJECT, target=3)


CASES = [
    Case(command, f"`{command}` with {{:,}} finished units", 1_000_000, partial(look, command))
    for command in ("plan", "status")
]
