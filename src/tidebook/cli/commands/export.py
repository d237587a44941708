import click

from tidebook.cli.options import open_project, project_options, wants_json
from tidebook.cli.output import print_json


@click.command()
@click.argument("group")
@click.option(
    "--dialect", required=True, type=click.Choice(["postgres", "bigquery"]), help="The database to write for."
)
@click.option("--name", metavar="NAME", help="The procedure's name, as `name` or `schema.name`. Default: the group's.")
@click.option("--skip", metavar="JOB", multiple=True, help="Leave out a job.")
@project_options
def export(group: str, dialect: str, name: str | None, skip: tuple[str, ...]) -> None:
    """Print a group's SQL and component jobs as one stored procedure.

    Their parameters become its arguments, except those that are fixed with -p.
    """
    procedure = open_project().export(group, dialect, name=name, skip=skip)
    if wants_json():
        print_json({"dialect": dialect, "procedure": procedure})
    else:
        click.echo(procedure, nl=False, color=True)  # Or click would strip escape codes from its strings.
