"""`plan`, `run` and `backfill`."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from typing import TYPE_CHECKING, Any, NoReturn

import click

from tidebook.cli.dry_run import finish_dry_run
from tidebook.cli.options import (
    date_option,
    group_option,
    open_project,
    pairs,
    place_options,
    threads_option,
    wants_json,
)
from tidebook.cli.output import coloured, counted, plain, print_json, print_table

if TYPE_CHECKING:
    from tidebook.api import Project
    from tidebook.api.runs import RunResult
    from tidebook.runner.results import Result

_UNITS_LISTED = 40
_HELD_LISTED = 3

quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print nothing unless something fails.")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@date_option
@click.option("--all", "everything", is_flag=True, help="List every unit of a long plan.")
@place_options
def plan(names: tuple[str, ...], date: str | None, everything: bool) -> None:
    """Show the units that `run` would do, and why."""
    project = open_project()
    planned = project.plan(*names, date=date)
    zones = {name: project.config.zone_of(job) for name, job in project.config.jobs.items()}
    if wants_json():
        from tidebook.api.documents import of_planned

        return print_json([of_planned(one, project.config) for one in planned])
    rows = []
    for (job, reason), group in groupby(planned, key=lambda one: (one.unit.job, one.reason)):
        units = [unit for unit, _ in group]
        if len(planned) > _UNITS_LISTED and len(units) > 3 and not everything:
            described = [units[0].describe(zones[job]), f"… {len(units) - 2:,} more", units[-1].describe(zones[job])]
        else:
            described = [unit.describe(zones[job]) for unit in units]
        rows += [(job, text, reason) for text in described]
    if rows:
        print_table(("Job", "Unit", "Reason"), rows)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(one.reason for one in planned).items())
    return click.echo(f"{counted(len(planned), 'unit')} to do: {reasons}" if planned else "Nothing to do.")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@date_option
@threads_option
@click.option("--full", is_flag=True, help="Do everything again, and swap the result in at the end.")
@click.option("--partial", is_flag=True, help="Let groups go on past a failure.")
@click.option("--resume", is_flag=True, help="Do only what failed or never started for this date and these parameters.")
@click.option("--stage", "stages", metavar="NAME", multiple=True, help="Run only this stage of a batch.")
@click.option("--dry-run", is_flag=True, help="Show each job's commands and columns, and change nothing.")
@click.option("--session", is_flag=True, help="Keep components' intermediate tables only as long as the run.")
@group_option
@quiet_option
@place_options
def run(names: tuple[str, ...], quiet: bool, dry_run: bool, **options: Any) -> None:
    """Do what is new, failed, stale or still in grace.

    NAME is a job, a group or a batch. With none, the whole project runs.
    """
    from tidebook.cli.progress import showing_progress

    if dry_run and options["group"]:
        raise click.UsageError("--dry-run takes the group's own name, not --group.")
    if dry_run:
        chosen = {name: options[name] for name in ("date", "stages", "session")}
        finish_dry_run(open_project().dry_run(*names, **chosen), quiet)
    with showing_progress(quiet) as observer:
        project = open_project(observer)
        result = project.run(*names, **options)
    finish(project, result, quiet)


@click.command()
@click.argument("name")
@click.option("--start", metavar="TIME", help="The first date or time.")
@click.option("--end", metavar="TIME", help="The last date, which is included, or a time, which is not.")
@click.option("--key", "keys", metavar="NAME=VALUE", multiple=True, callback=pairs, help="Only this key.")
@threads_option
@group_option
@quiet_option
@place_options
def backfill(name: str, start: str | None, end: str | None, quiet: bool, **options: Any) -> None:
    """Do a range again, whatever the ledger says."""
    from tidebook.cli.progress import showing_progress

    if (start is None) != (end is None):
        raise click.UsageError("Give both --start and --end.")
    with showing_progress(quiet) as observer:
        project = open_project(observer)
        result = project.backfill(name, start, end, **options)
    finish(project, result, quiet)


def finish(project: Project, result: RunResult, quiet: bool) -> NoReturn:
    if wants_json():
        jobs = [_job_json(project, job) for job in result.jobs]
        print_json({"id": result.id, "status": result.status, "exit_status": result.exit_status, "jobs": jobs})
    elif result.exit_status or not quiet:
        for part in result.parts:
            _print_result(part, "")
        see = f". See: {project.command('logs', str(result.id))}" if result.exit_status else ""
        click.echo(f"Run {result.id}: {coloured(result.status)}{see}")
    raise click.exceptions.Exit(result.exit_status)


def _print_result(result: Result, indent: str) -> None:
    if result.kind == "job":
        _print_job(result, indent)
    elif result.kind == "stage" and result.waiting and not result.parts:
        click.echo(f"{indent}stage {result.name}: {result.waiting}")
    elif result.kind != "entry":
        idle = result.kind == "batch" and not result.parts and result.status.ok
        state = (
            "nothing to do" if idle else "waiting" if result.waiting and result.status == "SUCCESS" else result.status
        )
        click.echo(f"{indent}{result.kind} {result.name}: {coloured(state)}")
    if result.message and not result.parts and result.kind != "entry":
        click.echo(f"{indent}{result.name} {coloured(result.status)}: {plain(result.message)}", err=True)
    # When one date is stuck, every later one waits, and the first few tell the story.
    held = [part for part in result.parts if part.kind == "stage" and part.waiting and not part.parts]
    hidden = {id(part) for part in held[_HELD_LISTED:]}
    for part in (part for part in result.parts if id(part) not in hidden):
        _print_result(part, indent if result.kind == "entry" else f"{indent}  ")
    if hidden:
        click.echo(f"{indent}  and {counted(len(hidden), 'more stage')} waiting")


def _print_job(job: Result, indent: str) -> None:
    done = [unit for unit in job.units if unit.status.ok]
    rows = [unit.rows for unit in done if unit.rows is not None]
    facts = (
        job.units and f"{counted(len(done), 'unit')} done",
        rows and counted(sum(rows), "row"),
        (rejected := sum(unit.rejected for unit in done)) and f"{rejected:,} rejected",
        len(done) < len(job.units) and f"{len(job.units) - len(done):,} {job.status.lower()}",
        job.waiting and job.waiting.removesuffix("."),
    )
    if any(facts) or not job.message:
        click.echo(f"{indent}{job.name}: {', '.join(str(fact) for fact in facts if fact) or 'nothing to do'}")


def _job_json(project: Project, job: Result) -> dict[str, Any]:
    from tidebook.api.documents import unit_json

    zone = project.config.zone_of(project.config.job(job.name))
    units = [
        {**unit_json(one.unit, zone), "status": one.status, "rows": one.rows, "message": one.message}
        for one in job.units
    ]
    return {"name": job.name, "status": job.status, "message": job.message, "waiting": job.waiting, "units": units}
