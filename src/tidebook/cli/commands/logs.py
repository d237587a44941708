import click

from tidebook.cli.options import (
    ID,
    open_project,
    project_options,
    wants_json,
)
from tidebook.cli.output import plain, to_json


@click.command()
@click.argument("which", metavar="[RUN|NAME]", required=False)
@click.option("--attempt", type=ID, metavar="ID", help="Only this attempt's log.")
@project_options
def logs(which: str | None, attempt: int | None) -> None:
    """Show one run's log. Default: the latest run's.

    With the name of a job, group or batch, it is the latest run that included it.
    """
    run, name = (ID(which), None) if which and which.isdecimal() else (None, which)
    as_json = wants_json()
    for line in open_project().logs(run, attempt, name=name):
        click.echo(to_json(line._asdict()) if as_json else plain(str(line)))
