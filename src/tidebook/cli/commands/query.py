import sys
from itertools import islice

import click

from tidebook.cli.options import open_project, project_options, wants_json
from tidebook.cli.output import print_table, row_json, to_json

_ROWS_SHOWN = 1000


@click.command()
@click.argument("sql")
@click.option("--connection", metavar="NAME", help="The database to ask. Default: warehouse.")
@click.option("--ledger", is_flag=True, help="Ask the ledger.")
@project_options
def query(sql: str, connection: str | None, ledger: bool) -> None:
    """Run a read-only SQL query."""
    if connection and ledger:
        raise click.UsageError("Give --connection or --ledger, not both.")
    with open_project().query(sql, connection=connection or "warehouse", ledger=ledger) as (columns, rows):
        if not wants_json():
            first = list(islice(rows, _ROWS_SHOWN + 1))
            print_table(columns, first[:_ROWS_SHOWN])
            if len(first) > _ROWS_SHOWN:
                click.echo(f"These are the first {_ROWS_SHOWN:,} rows. --json prints them all.", err=True)
            return
        if twice := {name for name in columns if columns.count(name) > 1}:
            raise click.UsageError(
                f"Two columns are called `{twice.pop()}`, which JSON cannot hold. Rename one with AS."
            )
        out = sys.stdout
        out.write("[")
        for n, row in enumerate(rows):
            out.write(f"{',' * bool(n)}\n{to_json(row_json(columns, row))}")
        out.write("\n]\n")
        out.flush()
