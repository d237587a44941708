"""`init`."""

import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from tidebook.cli.options import folder, folder_option


@click.command()
@click.argument("directory", default=".", metavar="[DIR]")
@folder_option
def init(directory: str) -> None:
    """Write a starter project."""
    from tidebook.cli.starters import write_starter

    target = Path(folder(), directory)
    write_starter("init", target, start=datetime.now(UTC).date() - timedelta(days=7))
    click.echo(f"Wrote {target / 'tidebook.yml'}. Next:")
    steps = [f"cd {shlex.quote(str(target))}"] * (target != Path()) + [
        "tidebook plan",
        "tidebook run",
        "tidebook status",
    ]
    click.echo("\n".join(f"  {step}" for step in steps))
