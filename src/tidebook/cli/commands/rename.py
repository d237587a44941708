import click

from tidebook.cli.options import (
    open_project,
    project_options,
)
from tidebook.cli.output import print_result


@click.command()
@click.argument("old")
@click.argument("new")
@project_options
def rename(old: str, new: str) -> None:
    """Hand a job's or batch's history to its new name, after renaming it in the config."""
    open_project().rename(old, new)
    print_result({"old": old, "new": new}, f"`{new}` now carries on from `{old}`.")
