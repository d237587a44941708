"""The `verify` command."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from tidebook.cli.options import open_project, project_options
from tidebook.cli.output import escape_controls, print_json, wants_json
from tidebook.wording import counted

if TYPE_CHECKING:
    from tidebook.reports.verify import Verification


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--repair", is_flag=True, help="Reload the units that differ.")
@click.option("--deep", is_flag=True, help="Also recompute models, and compare keys with their source.")
@project_options
def verify(names: tuple[str, ...], repair: bool, deep: bool) -> None:
    """Check the destinations against the ledger.

    The exit status is 1 if there is a difference, or a job cannot be checked.
    """
    from tidebook.cli.progress import ProgressLines

    project = open_project(ProgressLines())
    jobs = project.verify(*names, repair=repair, deep=deep)
    if wants_json():
        print_json([_verification_json(job) for job in jobs])
    elif not jobs:
        click.echo("No job here loads a table or files, so there is nothing to verify.")
    else:
        for job in jobs:
            _print_job(job)
            if job.differences and repair and deep:
                click.echo(f"  To see why they were left: {project.invocation.command('why', job.job)}")
            elif job.differences and repair:
                click.echo(f"  To rebuild everything: {project.invocation.command('run', job.job, '--full')}")
            elif job.differences:
                again = project.invocation.command("verify", job.job, *["--deep"] * deep, "--repair")
                click.echo(f"  To load them again: {again}")
    if any(job.differences or job.error for job in jobs):
        raise click.exceptions.Exit(1)


def _verification_json(job: Verification) -> dict[str, Any]:
    deep = () if job.compared is None else ("compared", "not_compared", "ignored_columns")
    fields = {name: getattr(job, name) for name in ("job", "units", "rows", "repaired", "error", *deep)}
    return {**fields, "differences": [{"unit": found.unit_id, "problem": found.problem} for found in job.differences]}


def _print_job(job: Verification) -> None:
    if job.error:
        click.echo(escape_controls(f"{job.job}: not checked: {job.error}"))
        return
    repaired = f", {job.repaired:,} repaired" if job.repaired else ""
    repaired = f", {job.compared:,} compared with the source{repaired}" if job.compared else repaired
    verdict = counted(len(job.differences), "difference") if job.differences else "no difference"
    click.echo(f"{job.job}: {counted(job.units, 'unit')}, {counted(job.rows, 'row')}{repaired}, {verdict}")
    for found in job.differences:
        click.echo(escape_controls(f"  {found.unit_id}: {found.problem}"))
    for reason, count in job.not_compared.items():
        click.echo(escape_controls(f"  {counted(count, 'unit')} not compared: {reason}"))
    if job.ignored_columns:
        click.echo(escape_controls(f"  not compared, as they differ from run to run: {', '.join(job.ignored_columns)}"))
