"""`validate`, `schema` and `params`."""

import click

from tidebook.cli.options import date_option, group_option, open_project, place_options, wants_json
from tidebook.cli.output import counted, print_json, print_table


@click.command()
@place_options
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
    if wants_json():
        print_json({"valid": True, "errors": []})
    else:
        click.echo(f"The project is valid: {counted(len(project.config.jobs), 'job')}.")


@click.command()
def schema() -> None:
    """Print the JSON Schema of tidebook.yml, for editors."""
    from tidebook.config.schema import json_schema

    print_json(json_schema())


@click.command()
@click.argument("job")
@group_option
@date_option
@place_options
def params(job: str, group: str | None, date: str | None) -> None:
    """Explain each parameter of a job: its value, the layer that won, and those that it hid."""
    explained = open_project().params(job, group=group, date=date)
    if wants_json():
        return print_json(explained)
    return print_table(
        ("Name", "Value", "From", "Hides"),
        (
            (
                name,
                ", ".join(one["value"]) if isinstance(one["value"], list) else one["value"],
                one["from"] or "not set",
                "; ".join(f"{hidden['value']} ({hidden['from']})" for hidden in one.get("hides", ())),
            )
            for name, one in explained.items()
        ),
    )
