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
    if target != Path():
        click.echo(f"  cd {shlex.quote(str(target))}")
    click.echo("  tidebook plan\n  tidebook run\n  tidebook status")
