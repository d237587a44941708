"""`verify`."""

import click

from tidebook.cli.options import open_project, place_options, wants_json
from tidebook.cli.output import counted, plain, print_json


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--repair", is_flag=True, help="Load the units that differ again.")
@place_options
def verify(names: tuple[str, ...], repair: bool) -> None:
    """Check the destinations against the ledger.

    The status is 1 if there is a difference, or a job cannot be checked.
    """
    from tidebook.cli.progress import Lines

    project = open_project(Lines())
    jobs = project.verify(*names, repair=repair)
    if wants_json():
        print_json(
            [
                {name: getattr(job, name) for name in ("job", "units", "rows", "repaired", "error")}
                | {"differences": [{"unit": found.unit_id, "problem": found.problem} for found in job.differences]}
                for job in jobs
            ]
        )
    else:
        for job in jobs:
            if job.error:
                click.echo(plain(f"{job.job}: not checked: {job.error}"))
                continue
            repaired = f", {job.repaired:,} repaired" if job.repaired else ""
            verdict = counted(len(job.differences), "difference") if job.differences else "no difference"
            click.echo(f"{job.job}: {counted(job.units, 'unit')}, {counted(job.rows, 'row')}{repaired}, {verdict}")
            for found in job.differences:
                click.echo(plain(f"  {found.unit_id}: {found.problem}"))
            if job.differences:
                words = ("run", job.job, "--full") if repair else ("verify", job.job, "--repair")
                click.echo(f"  To {'rebuild everything' if repair else 'load them again'}: {project.command(*words)}")
        if not jobs:
            click.echo("No job here loads a table or files, so there is nothing to verify.")
    if any(job.differences or job.error for job in jobs):
        raise click.exceptions.Exit(1)
