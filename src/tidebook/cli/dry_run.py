"""Printing `run --dry-run`."""

from __future__ import annotations

from dataclasses import asdict
from textwrap import indent
from typing import TYPE_CHECKING, NoReturn

import click

from tidebook.cli.options import wants_json
from tidebook.cli.output import plain, print_json
from tidebook.wording import counted

if TYPE_CHECKING:
    from tidebook.dryrun.run import DryJob


def finish_dry_run(jobs: list[DryJob], quiet: bool) -> NoReturn:
    errors, warnings = sum(len(job.errors) for job in jobs), sum(len(job.warnings) for job in jobs)
    if wants_json():
        print_json([{**asdict(job), "outputs": [output._asdict() for output in job.outputs]} for job in jobs])
    elif errors or warnings or not quiet:
        for job in jobs:
            _print(job)
        unknown = sum(bool(job.unknown) for job in jobs)
        counts = (
            counted(errors, "error"),
            counted(warnings, "warning") if warnings else "",
            f"{unknown} not fully checked" if unknown else "",
        )
        click.echo(f"Dry run of {counted(len(jobs), 'job')}: {', '.join(filter(None, counts))}. Nothing was changed.")
    raise click.exceptions.Exit(1 if errors else 3 if warnings else 0)


def _print(job: DryJob) -> None:
    click.echo(click.style(plain(f"{job.job} ({job.action}) {job.unit}".strip()), bold=True))
    for command in job.commands:
        click.echo(indent(plain(command), "  | ", lambda _: True))
    for name, columns in job.outputs:
        click.echo(plain(f"  -> {name}: columns unknown" if columns is None else f"  -> {name}"))
        width = max(map(len, columns or [""]))
        for column, kind in (columns or {}).items():
            click.echo(plain(f"       {column:{width}}  {kind}"))
    for word, colour, texts in (
        ("Unknown", None, job.unknown),
        ("Warning", "yellow", job.warnings),
        ("Error", "red", job.errors),
    ):
        for text in texts:
            click.echo(f"  {click.style(word, fg=colour)}: {indent(plain(text), '    ').lstrip()}")
    click.echo()
