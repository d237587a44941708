"""Commands that tend the ledger."""

import click

from tidebook.cli.options import open_project, place_options


@click.command()
@click.argument("old")
@click.argument("new")
@place_options
def rename(old: str, new: str) -> None:
    """Hand a job's or batch's history to its new name, after renaming it in the config."""
    open_project().rename(old, new)
    click.echo(f"`{new}` now carries on from `{old}`.")


@click.group()
def ledger() -> None:
    """Move the ledger."""


@ledger.command()
@click.argument("url")
@place_options
def copy(url: str) -> None:
    """Copy the SQLite ledger, whole, to an empty PostgreSQL one."""
    rows = open_project().copy_ledger(url)
    click.echo(f"Copied {rows:,} rows. Now set `ledger` to that URL in tidebook.yml, before anything runs again.")
