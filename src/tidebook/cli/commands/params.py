from typing import Any

import click

from tidebook.cli.options import (
    date_option,
    group_option,
    open_project,
    project_options,
    wants_json,
)
from tidebook.cli.output import print_json, print_table


@click.command()
@click.argument("job")
@group_option
@date_option
@project_options
def params(job: str, group: str | None, date: str | None) -> None:
    """Explain each parameter of a job: its value, the layer that won, and those that it hid."""
    explained = open_project().params(job, group=group, date=date)
    if wants_json():
        print_json(explained)
    else:
        print_table(("Name", "Value", "From", "Hides"), (_row(name, one) for name, one in explained.items()))


def _row(name: str, explained: dict[str, Any]) -> tuple[str, ...]:
    value = explained["value"]
    hides = "; ".join(f"{hidden['value']} ({hidden['from']})" for hidden in explained.get("hides", ()))
    return name, ", ".join(value) if isinstance(value, list) else value, explained["from"] or "not set", hides
