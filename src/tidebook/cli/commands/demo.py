"""The `demo` command, which runs a month of an example project with the ordinary commands."""

from __future__ import annotations

import shlex
import shutil
import sys
import threading
from contextlib import chdir
from datetime import UTC, date, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tidebook.cli.options import folder_option, given_folder
from tidebook.errors import Failure, UsageError

if TYPE_CHECKING:
    from tidebook.cli.starters.demo.shop_api import Shop

_DAYS = 30


@click.command()
@click.argument("directory", required=False, metavar="[DIR]")
@folder_option
def demo(directory: str | None) -> None:
    """Write an example project and run it, with no network."""
    from tidebook.cli.starters import write_starter
    from tidebook.cli.starters.demo.shop_api import TOKEN, Shop

    names = [directory] if directory else (f"tidebook-demo-{n}".removesuffix("-1") for n in count(1))
    target = next(path for name in names if not (path := Path(given_folder(), name)).exists() or directory)
    if target.is_dir() and any(target.iterdir()):
        raise UsageError(f"{target} is not empty. Name a new folder.")
    now = datetime.now(UTC).replace(microsecond=0)
    start = now.date() - timedelta(days=_DAYS)
    with Shop(0) as shop:
        write_starter("demo", target, start=start, port=shop.server_port)
        (target / ".env").write_text(f"DEMO_SHOP_TOKEN={TOKEN}\n")
        threading.Thread(target=shop.serve_forever, args=[0.05], daemon=True).start()
        try:
            with chdir(target):
                _run_steps(shop, start, now)
        finally:
            shop.shutdown()
    _print_heading(f"The project is in {target}, and it is an ordinary one. Next, try:")
    program = "tidebook" if shutil.which("tidebook") else shlex.quote(str(Path(sys.executable).with_name("tidebook")))
    for line in (
        f"cd {shlex.quote(str(target))} && cat tidebook.yml",
        f"{program} history",
        f"{program} logs 1 | grep ERROR",
        f"{program} query \"select customer->>'country' as country, sum(amount) from orders group by 1\"",
        f"{program} serve    # web pages; needs the `web` extra",
        f"python3 shop_api.py {shop.server_port} &",
        f"rm warehouse.duckdb && {program} run    # it notices, and loads everything again",
    ):
        click.echo(f"  {line}")


def _run_steps(shop: Shop, start: date, now: datetime) -> None:
    from tidebook.cli.starters.demo.shop_api import orders_of

    days = [start + timedelta(days=n) for n in (7, 11, 12)]
    mispriced, misdated = next(orders_of(days[0])), next(orders_of(days[1]))
    shop.changes, shop.broken_day = {mispriced["id"]: {"amount": 99_999.0}}, start + timedelta(days=18)
    then = now - timedelta(days=1)
    yesterday = f"--now={then:%Y-%m-%d}"
    _print_heading("1. The first load, as if it were yesterday. Some requests fail once, and one day fails every time.")
    _run_command("run", "orders", "--quiet", yesterday, expect=1)
    _run_command("status", "orders", yesterday)

    shop.broken_day = None
    _print_heading("2. The next run loads only the failed day.")
    _run_command("run", "orders", yesterday)

    listed = ", ".join(f"'{day}'" for day in days)
    sales = f"select day, orders, revenue from daily_sales where day in ({listed}) order by day"
    _print_heading("3. A check and a SQL model run on each day. The check finds an order with an impossible amount.")
    _run_command("run", "--quiet", yesterday, expect=3)
    _run_command("query", sales)

    shop.changes = {
        mispriced["id"]: {"updated_at": then},
        misdated["id"]: {"updated_at": then, "placed_at": misdated["placed_at"] + timedelta(days=1)},
    }
    _print_heading(
        f"4. The shop corrects that order, and moves another from {days[1]} to {days[2]}.\n"
        "   Today's plain run adds a day, and redoes just the three days that those changes reach."
    )
    _run_command("run")
    _run_command("query", sales)

    _print_heading("5. The warehouse matches the ledger: every day is there, once.")
    _run_command("verify")
    _run_command("status")


def _print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _run_command(*words: str, expect: int = 0) -> None:
    command_line = click.get_current_context().find_root().command
    shown = " ".join(f'"{word}"' if " " in word else word for word in words)
    click.secho(f"\n$ tidebook {shown}", fg="cyan")
    if (status := command_line.main(list(words), "tidebook", standalone_mode=False) or 0) != expect:
        raise Failure(f"That command ended with status {status}, and the demo expected {expect}.")
