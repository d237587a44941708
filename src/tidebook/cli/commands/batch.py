import click

from tidebook.cli.options import F, open_project, project_options
from tidebook.cli.output import print_result
from tidebook.wording import counted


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


def _range(date: str | None, start: str | None, end: str | None) -> tuple[str, str | None]:
    if date and not start and not end:
        return date, None
    if start and end and not date:
        return start, end
    raise click.UsageError("Give either --date, or --start and --end.")


@batch.command()
@_date_options
def init(name: str, **dates: str | None) -> None:
    """Open a date or a range for the next run. A date that has ended is opened again."""
    count = open_project().open_batch(name, *_range(**dates))
    print_result({"opened": count}, f"{name}: opened {counted(count, 'date')}.")


@batch.command()
@_date_options
def abort(name: str, **dates: str | None) -> None:
    """Close a date or a range unfinished, so that later dates no longer wait for it."""
    count = open_project().abort_batch(name, *_range(**dates))
    print_result({"aborted": count}, f"{name}: aborted {counted(count, 'date')}.")
