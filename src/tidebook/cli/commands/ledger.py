import click

from tidebook.cli.options import open_project, project_options
from tidebook.cli.output import print_result


@click.group()
def ledger() -> None:
    """Move the ledger."""


@ledger.command()
@click.argument("url")
@project_options
def copy(url: str) -> None:
    """Copy the SQLite ledger, whole, to an empty PostgreSQL one."""
    rows = open_project().copy_ledger(url)
    advice = "Now set `ledger` to that URL in tidebook.yml, before anything runs again."
    print_result({"rows": rows}, f"Copied {rows:,} rows. {advice}")
