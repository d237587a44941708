"""The `query` command, with its table, JSON and CSV output."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import click

from tidebook.cli.options import open_project, project_options
from tidebook.cli.output import print_table, row_to_json, to_json, wants_json
from tidebook.wording import escape_formula

_MAX_ROWS = 1000


@click.command()
@click.argument("sql")
@click.option("--connection", metavar="NAME", help="The database to query. Default: warehouse.")
@click.option("--ledger", is_flag=True, help="Query the ledger.")
@click.option("--csv", "as_csv", is_flag=True, help="Print every row as CSV, with a ' before formula-like text.")
@project_options
def query(sql: str, connection: str | None, ledger: bool, as_csv: bool) -> None:
    """Run a read-only SQL query."""
    if connection and ledger:
        raise click.UsageError("Give --connection or --ledger, not both.")
    if as_csv and wants_json():
        raise click.UsageError("Give --csv or --json, not both.")
    show = _print_csv if as_csv else _print_json if wants_json() else _print_first
    with open_project().query(sql, connection=connection or "warehouse", ledger=ledger) as (columns, rows):
        show(columns, rows)
    sys.stdout.flush()


def _print_first(columns: list[str], rows: Iterable[Sequence[Any]]) -> None:
    first = list(islice(rows, _MAX_ROWS + 1))
    print_table(columns, first[:_MAX_ROWS])
    if len(first) > _MAX_ROWS:
        click.echo(f"These are the first {_MAX_ROWS:,} rows. --csv and --json print them all.", err=True)


def _print_json(columns: list[str], rows: Iterable[Sequence[Any]]) -> None:
    if twice := {name for name in columns if columns.count(name) > 1}:
        raise click.UsageError(f"Two columns are called `{twice.pop()}`, which JSON cannot hold. Rename one with AS.")
    sys.stdout.write("[")
    for n, row in enumerate(rows):
        sys.stdout.write(f"{',' * bool(n)}\n{to_json(row_to_json(columns, row))}")
    sys.stdout.write("\n]\n")


def _print_csv(columns: list[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(map(escape_formula, columns))
    writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: Any) -> Any:
    if value is None or isinstance(value, str | float):
        return escape_formula(value)
    text = to_json(value)
    return json.loads(text) if text.startswith('"') else text
