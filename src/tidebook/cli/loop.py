"""`loop`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tidebook.cli.options import F, clock_options, wants_json
from tidebook.cli.running import finish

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
@clock_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def loop(state_dir: str, **options: Any) -> None:
    """Run a daily command for each recent day that is not done yet. It needs no project.

    The date is added as the command's last argument.
    """
    from tidebook.api.loop import Loop
    from tidebook.cli.progress import Lines

    to_stderr = wants_json()

    class Echo(Lines):
        def output(self, text: str) -> None:
            with suppress(OSError):
                click.echo(text, nl=False, err=to_stderr, color=True)

    call = Loop(state_dir=Path(state_dir).expanduser(), **options)
    project, result = call.run(click.get_current_context().meta.get("now"), Echo())
    (status,) = project.status(call.name)
    tried = [one.unit.window for one in result.jobs[0].units]
    for gap in status.gaps:
        if gap.state == "failed" and not any(gap.stretch.contains(window) for window in tried):
            days = gap.stretch.describe(status.zone)
            click.echo(f"{call.name}: {days} failed, and is no longer tried. To do it: {gap.command}", err=True)
    finish(project, result, quiet=False)
