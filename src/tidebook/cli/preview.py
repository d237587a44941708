"""`preview`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tidebook.cli.options import date_option, open_project, place_options, wants_json
from tidebook.cli.output import plain, print_json, print_table

if TYPE_CHECKING:
    from tidebook.api.preview import Preview

_WIDEST_CELL = 40


@click.command()
@click.argument("job")
@date_option
@click.option("--rows", type=click.IntRange(0, 10_000), default=5, metavar="N", help="Rows to show. Default: 5.")
@click.option("--send", is_flag=True, help="Allow requests that may have effects, such as a POST.")
@place_options
def preview(job: str, date: str | None, rows: int, send: bool) -> None:
    """Show a source's first rows, and write nothing."""
    project = open_project()
    found = project.preview(job, date=date, rows=rows, send=send)
    zone = project.config.zone_of(project.config.job(job))
    if wants_json():
        from tidebook.api.documents import unit_json

        return print_json(
            {
                **unit_json(found.unit, zone),
                "request": found.request and found.request._asdict(),
                "columns": found.columns,
                "rows": [dict(zip(found.columns, row, strict=True)) for row in found.rows],
                "rejects": found.rejects,
                "suggestions": found.suggestions,
            }
        )
    click.echo(plain(f"{job} {found.unit.describe(zone)}".strip()))
    return _print(found)


def _print(found: Preview) -> None:
    if request := found.request:
        headers = (f"{name}: {value}" for name, value in request.headers.items())
        click.echo(plain("\n".join(filter(None, (f"\n{request.method} {request.url}", *headers, request.body)))))
    click.echo()
    if found.columns:
        print_table(("Column", "Type"), found.columns.items())
        click.echo()
    if found.rows:
        print_table(list(found.columns), ([_short(cell) for cell in row] for row in found.rows))
    else:
        click.echo("No rows to show.")
    for reject in found.rejects:
        click.echo(plain(f"Rejected: {reject}"))
    if found.suggestions:
        click.echo("\nAdd under `from`:")
        for key, value in found.suggestions.items():
            click.echo(plain(f"  {key}: {value}"))


def _short(cell: object) -> object:
    return f"{cell[: _WIDEST_CELL - 1]}…" if isinstance(cell, str) and len(cell) > _WIDEST_CELL else cell
