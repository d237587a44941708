"""`demo`: a month in the life of a project, told with the ordinary commands."""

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

from tidebook.cli.options import folder, folder_option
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
    target = next(path for name in names if not (path := Path(folder(), name)).exists() or directory)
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
                _tell_story(shop, start, now)
        finally:
            shop.shutdown()
    _say(f"The project is in {target}, and it is an ordinary one. Next, try:")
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


def _tell_story(shop: Shop, start: date, now: datetime) -> None:
    first, last = start + timedelta(days=7), start + timedelta(days=9)
    shop.now, shop.broken_day = now - timedelta(days=1), start + timedelta(days=18)
    shop.mispriced_days = {first, first + timedelta(days=1), last}
    yesterday = f"--now={shop.now:%Y-%m-%dT%H:%M:%SZ}"
    _say("1. The first load, as if it were yesterday. The API stumbles now and then, and refuses one day outright.")
    _command("run", "orders", yesterday, expect=1)
    _command("status", "orders", yesterday)

    shop.now = shop.broken_day = None
    _say("2. Today's run heals the failure, adds a day, and fetches the days in grace again for their late orders.")
    _command("plan", "orders")
    _command("run", "orders")

    best_days = "select day, orders, revenue from daily_sales order by revenue desc limit 4"
    _say("3. A check and a SQL model run on those days. The check finds three whose amounts are a hundredfold.")
    _command("run", "--quiet", expect=3)
    _command("query", best_days)

    shop.mispriced_days = set()
    _say("4. The shop corrects them. After a backfill of that week, only the days that really changed are stale.")
    _command("backfill", "orders", "--start", str(first - timedelta(days=2)), "--end", str(last + timedelta(days=2)))
    _command("plan", "daily_sales")
    _command("run", "--quiet")
    _command("query", best_days)

    _say("5. The books balance: every day is there, once.")
    _command("verify")
    _command("status")


def _say(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _command(*words: str, expect: int = 0) -> None:
    from tidebook.cli import command_line

    click.secho(f"\n$ tidebook {shlex.join(words)}", fg="cyan")
    if (status := command_line.main(list(words), "tidebook", standalone_mode=False) or 0) != expect:
        raise Failure(f"That command ended with status {status}, and the demo expected {expect}.")
