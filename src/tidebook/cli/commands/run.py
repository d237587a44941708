from typing import Any

import click

from tidebook.cli.dry_run import finish_dry_run
from tidebook.cli.options import (
    date_option,
    group_option,
    open_project,
    project_options,
    quiet_option,
    threads_option,
)
from tidebook.cli.results import finish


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
@project_options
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
    finish(project.caller, result, quiet)
