from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tidebook.cli.options import F, now_and_json_options, wants_json
from tidebook.cli.results import finish

_DAYS = 36_500


def _flag(name: str, **settings: Any) -> Callable[[F], F]:
    return click.option(
        *dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}")), name, show_default=True, **settings
    )


@click.command(context_settings={"allow_interspersed_args": False})
@_flag("state_dir", default="~/.loopDays/jobstate", metavar="DIR", help="Where the state is kept.")
@_flag("look_back", type=click.IntRange(1, _DAYS), default=7, metavar="N", help="How many days to cover.")
@_flag("offset", type=click.IntRange(0, _DAYS), default=1, metavar="N", help="The last day is N days before today.")
@_flag("job_name", metavar="NAME", help="Default: made from the command and the current folder.")
@_flag("max_attempts", type=click.IntRange(1), default=3, metavar="N", help="Alert once a day has failed N times.")
@_flag("alert_email", multiple=True, metavar="ADDRESS", help="Who is alerted. Commas separate several.")
@_flag("mail_server", default="localhost", metavar="HOST[:PORT]", help="The SMTP server.")
@_flag("sleep_seconds", type=click.FloatRange(0), default=0, metavar="S", help="The pause between days.")
@_flag("threads", type=click.IntRange(1), default=1, metavar="N", help="Days to run at once.")
@_flag("timeout", metavar="LIMIT", help="For one day's command: seconds, or a duration such as PT2H.")
@_flag("date_format", default="%Y-%m-%d", metavar="PATTERN", help="How the date is spelled, as for date(1).")
@now_and_json_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def loop(state_dir: str, **options: Any) -> None:
    """Run a daily command for each recent day that is not done yet. It needs no project.

    The date is added as the command's last argument.
    """
    from tidebook.cli.progress import LinesWithOutput
    from tidebook.operations.loop import Loop

    call = Loop(state_dir=Path(state_dir).expanduser(), **options)
    result = call.run(click.get_current_context().meta.get("now"), LinesWithOutput(to_stderr=wants_json()))
    for fate, left in (("failed", result.failed), ("was never run", result.missed)):
        for days, command in left.items():
            click.echo(f"{call.name}: {days} {fate}, and is no longer tried. To do it: {command}", err=True)
    finish(result.caller, result.run, quiet=False)
