"""Printing how a run ended."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import click

from tidebook.cli.options import wants_json
from tidebook.cli.output import coloured, plain, print_json
from tidebook.wording import counted

if TYPE_CHECKING:
    from tidebook.config.project import Project
    from tidebook.invocation.context import Caller
    from tidebook.invocation.foreground import RunResult
    from tidebook.runner.results import Result

_HELD_LISTED = 3


def finish(caller: Caller, result: RunResult, quiet: bool) -> NoReturn:
    if wants_json():
        jobs = [_job_json(caller.config, job) for job in result.jobs]
        print_json({"id": result.id, "status": result.status, "exit_status": result.exit_status, "jobs": jobs})
    elif result.exit_status or not quiet:
        for part in result.parts:
            _print_part(part, "")
        see = f". See: {caller.command('logs', str(result.id))}" if result.status != "SUCCESS" else ""
        click.echo(f"Run {result.id}: {coloured(result.status)}{see}")
    raise click.exceptions.Exit(result.exit_status)


def _print_part(result: Result, indent: str) -> None:
    if result.kind == "job":
        _print_job(result, indent)
    elif result.kind == "stage" and result.waiting and not result.parts:
        click.echo(f"{indent}stage {result.name}: {result.waiting}")
    elif result.kind != "entry":
        click.echo(f"{indent}{result.kind} {result.name}: {coloured(_state(result))}")
    if result.message and not result.parts and result.kind != "entry":
        click.echo(f"{indent}{result.name} {coloured(result.status)}: {plain(result.message)}", err=True)
    # When one date is stuck, every later one waits, and the first few tell the story.
    held = [part for part in result.parts if part.kind == "stage" and part.waiting and not part.parts]
    hidden = {id(part) for part in held[_HELD_LISTED:]}
    for part in (part for part in result.parts if id(part) not in hidden):
        _print_part(part, indent if result.kind == "entry" else f"{indent}  ")
    if result.not_started:
        click.echo(f"{indent}  not started: {', '.join(result.not_started)}")
    if hidden:
        click.echo(f"{indent}  and {counted(len(hidden), 'more stage')} waiting")


def _state(result: Result) -> str:
    if result.kind == "batch" and not result.parts and result.status.ok:
        return "nothing to do"
    return "waiting" if result.waiting and result.status == "SUCCESS" else result.status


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
    from tidebook.reports.serializers import of_unit

    units = [
        {**vars(of_unit(one.unit, project)), "status": one.status, "rows": one.rows, "message": one.message}
        for one in job.units
    ]
    return {"name": job.name, "status": job.status, "message": job.message, "waiting": job.waiting, "units": units}
