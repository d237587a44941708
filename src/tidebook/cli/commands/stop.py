import click

from tidebook.cli.options import ID, open_project, project_options
from tidebook.cli.output import print_result


@click.command()
@click.argument("run", type=ID)
@click.option("--force", is_flag=True, help="Also end the units that are under way.")
@project_options
def stop(run: int, force: bool) -> None:
    """Stop a run from another process. The units that are under way finish first."""
    open_project().stop(run, force=force)
    how = "now" if force else "when the units that are under way have finished. --force ends those too"
    print_result({"id": run}, f"Run {run} will stop {how}.")
