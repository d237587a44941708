"""Commands about the config: `init`, `validate`, `schema` and `params`."""

import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from tidebook.cli.options import date_option, folder_option, given_folder, group_option, open_project, project_options
from tidebook.cli.output import print_json, print_result, print_table, wants_json
from tidebook.wording import counted


@click.command()
@click.argument("directory", default=".", metavar="[DIR]")
@folder_option
def init(directory: str) -> None:
    """Write a starter project."""
    from tidebook.cli.starters import write_starter

    target = Path(given_folder(), directory)
    write_starter("init", target, start=datetime.now(UTC).date() - timedelta(days=7))
    click.echo(f"Wrote {target / 'tidebook.yml'}. Next:")
    if target != Path():
        click.echo(f"  cd {shlex.quote(str(target))}")
    click.echo("  tidebook plan\n  tidebook run\n  tidebook status")


@click.command()
@project_options
def validate() -> None:
    """Report every error in the project, with file and line."""
    from tidebook.config.problems import ConfigError

    try:
        project = open_project()
        project.validate()
    except ConfigError as error:
        if wants_json():
            problems = [{"file": at.file, "line": at.line, "message": message} for at, message in error.problems]
            print_json({"valid": False, "errors": problems})
        raise
    print_result({"valid": True, "errors": []}, f"The project is valid: {counted(len(project.config.jobs), 'job')}.")


@click.command()
def schema() -> None:
    """Print the JSON Schema of tidebook.yml, for editors."""
    from tidebook.config.schema import json_schema

    print_json(json_schema())


@click.command()
@click.argument("job")
@group_option
@date_option
@project_options
def params(job: str, group: str | None, date: str | None) -> None:
    """Show each parameter of a job: its value, where that is from, and what it overrides."""
    explained = open_project().params(job, group=group, date=date)
    if wants_json():
        print_json(explained)
    else:
        print_table(("Name", "Value", "From", "Hides"), (_parameter_row(name, one) for name, one in explained.items()))


def _parameter_row(name: str, explained: dict[str, Any]) -> tuple[str, ...]:
    value = explained["value"]
    hides = "; ".join(f"{hidden['value']} ({hidden['from']})" for hidden in explained.get("hides", ()))
    return name, ", ".join(value) if isinstance(value, list) else value, explained["from"] or "not set", hides
