import sys

import click

from tidebook.cli.options import folder_option, project_folder
from tidebook.wording import counted


@click.group()
def secret() -> None:
    """Encrypt values for the config, and rotate the master key."""


@secret.command()
@click.argument("value", required=False)
@folder_option
def encrypt(value: str | None) -> None:
    """Print a value as ENC(…).

    With no VALUE it is read from standard input or a hidden prompt, which keeps it out of the shell's history.
    """
    from tidebook.templates import Secrets

    if value is None and sys.stdin.isatty():
        value = click.prompt("Value", hide_input=True, err=True)
    elif value is None:
        value = sys.stdin.read().removesuffix("\n").removesuffix("\r")
    if not value:
        raise click.UsageError("The value is empty.")
    click.echo(Secrets().encrypt(value))


@secret.command()
@click.option("--keep-key", is_flag=True, help="Make no new key: only rewrite the project's values under the newest.")
@folder_option
def rotate(keep_key: bool) -> None:
    """Make a new master key, and rewrite the project's ENC(…) values under it."""
    from tidebook.operations.rotate_secrets import rotate_secrets

    key_file, values = rotate_secrets(project_folder(), new_key=not keep_key)
    if key_file:
        click.echo(f"{key_file} has a new key. The old ones stay there, for values that are stored elsewhere.")
    click.echo(f"Rewrote {counted(values, 'value')} under the newest key.")
