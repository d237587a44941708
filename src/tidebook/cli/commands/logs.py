import click

from tidebook.cli.options import (
    ID,
    open_project,
    project_options,
    wants_json,
)
from tidebook.cli.output import plain, to_json


@click.command()
@click.argument("run", type=ID, required=False)
@click.option("--attempt", type=ID, metavar="ID", help="Only this attempt's log.")
@project_options
def logs(run: int | None, attempt: int | None) -> None:
    """Show one run's log. Default: the latest run's."""
    as_json = wants_json()
    for line in open_project().logs(run, attempt):
        click.echo(to_json(line._asdict()) if as_json else plain(str(line)))
