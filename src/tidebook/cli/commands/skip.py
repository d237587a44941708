from typing import Any

import click

from tidebook.cli.options import group_option, open_project, pairs, project_options
from tidebook.cli.output import print_result
from tidebook.wording import counted


@click.command()
@click.argument("job")
@click.option("--start", metavar="TIME", required=True, help="The first date or time. With no --end, the only one.")
@click.option("--end", metavar="TIME", help="The last date, which is included, or a time, which is not.")
@click.option("--key", "keys", metavar="NAME=VALUE", multiple=True, callback=pairs, help="Only this key.")
@group_option
@project_options
def skip(job: str, start: str, end: str | None, **options: Any) -> None:
    """Close failed or missing windows by hand, until a backfill."""
    count = len(open_project().skip(job, start, end, **options))
    outcome = f"skipped {counted(count, 'unit')}" if count else "nothing in that range is failed, missing or stale"
    print_result({"skipped": count}, f"{job}: {outcome}.")
