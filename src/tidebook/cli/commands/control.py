"""Commands that intervene by hand: `skip`, `stop` and `batch`."""

from typing import Any

import click

from tidebook.cli.options import ID, F, group_option, open_project, parse_pairs, project_options
from tidebook.cli.output import print_result
from tidebook.wording import counted


@click.command()
@click.argument("job")
@click.option("--start", metavar="TIME", required=True, help="The first date or time. With no --end, the only one.")
@click.option("--end", metavar="TIME", help="The last date (inclusive), or an end time (exclusive).")
@click.option("--key", "keys", metavar="NAME=VALUE", multiple=True, callback=parse_pairs, help="Only this key.")
@group_option
@project_options
def skip(job: str, start: str, end: str | None, **options: Any) -> None:
    """Skip failed, missing, stale or outdated windows, so that only a backfill runs them."""
    count = len(open_project().skip(job, start, end, **options))
    outcome = (
        f"skipped {counted(count, 'unit')}" if count else "nothing in that range is failed, missing, stale or outdated"
    )
    print_result({"skipped": count}, f"{job}: {outcome}.")


@click.command()
@click.argument("run", type=ID)
@click.option("--force", is_flag=True, help="Also interrupt the running units.")
@project_options
def stop(run: int, force: bool) -> None:
    """Stop a run from another process. Running units finish first."""
    open_project().stop(run, force=force)
    how = "now" if force else "when the units that are under way have finished. --force ends those too"
    print_result({"id": run}, f"Run {run} will stop {how}.")


@click.group()
def batch() -> None:
    """Open or close a batch's dates by hand."""


def _date_options(command: F) -> F:
    for option in (
        project_options,
        click.option("--end", metavar="TIME", help="The last date of a range."),
        click.option("--start", metavar="TIME", help="The first date of a range."),
        click.option("--date", metavar="DATE", help="One business date."),
        click.argument("name"),
    ):
        command = option(command)
    return command


def _date_range(date: str | None, start: str | None, end: str | None) -> tuple[str, str | None]:
    if date and not start and not end:
        return date, None
    if start and end and not date:
        return start, end
    raise click.UsageError("Give either --date, or --start and --end.")


@batch.command("init")
@_date_options
def open_dates(name: str, **dates: str | None) -> None:
    """Open a date or a range for the next run. A finished date is reopened."""
    count = open_project().open_batch(name, *_date_range(**dates))
    print_result({"opened": count}, f"{name}: opened {counted(count, 'date')}.")


@batch.command("abort")
@_date_options
def abort_dates(name: str, **dates: str | None) -> None:
    """Abort a date or a range, so that later dates no longer wait for it."""
    count = open_project().abort_batch(name, *_date_range(**dates))
    print_result({"aborted": count}, f"{name}: aborted {counted(count, 'date')}.")
