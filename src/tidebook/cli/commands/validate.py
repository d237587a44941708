import click

from tidebook.cli.options import open_project, project_options, wants_json
from tidebook.cli.output import print_json, print_result
from tidebook.wording import counted


@click.command()
@project_options
def validate() -> None:
    """Report every error in the project, with file and line."""
    from tidebook.config.problems import ConfigError

    try:
        project = open_project()
        project.validate()
    except ConfigError as error:
        if wants_json():
            problems = [{"file": at.file, "line": at.line, "message": message} for at, message in error.problems]
            print_json({"valid": False, "errors": problems})
        raise
    print_result({"valid": True, "errors": []}, f"The project is valid: {counted(len(project.config.jobs), 'job')}.")
