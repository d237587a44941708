import click

from tidebook.cli.output import print_json


@click.command()
def schema() -> None:
    """Print the JSON Schema of tidebook.yml, for editors."""
    from tidebook.config.schema import json_schema

    print_json(json_schema())
