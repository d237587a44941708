"""The options that many commands share. They work before or after the command's name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tidebook.wording import is_utf8

if TYPE_CHECKING:
    from tidebook.api import Project
    from tidebook.runner.results import Observer

F = TypeVar("F", bound=Callable[..., Any])

ID = click.IntRange(0, 2**62)


def pairs(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if not text.partition("=")[0] or "=" not in text:
            raise click.BadParameter("write it as NAME=VALUE.")
        if not is_utf8(text):
            raise click.BadParameter("it holds bytes that are not UTF-8.")
    return dict(text.split("=", 1) for text in texts)


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    if option.name == "params":
        ctx.meta["params"] = {**ctx.meta.get("params", {}), **pairs(ctx, option, value)}
    elif value not in (None, False):
        ctx.meta[option.name or ""] = value


def _shared(*names: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*names, expose_value=False, callback=_remember, **settings)


def folder_option(command: F) -> F:
    command = _shared("--state_dir", "--state-dir", "folder", hidden=True)(command)
    return _shared("-C", "folder", metavar="DIR", help="The project's folder, or a state folder of `loop`.")(command)


def now_and_json_options(command: F) -> F:
    command = _shared("--json", "json", is_flag=True, help="Print the result as JSON.")(command)
    return _shared("--now", "now", metavar="TIME", help="Plan, and record what was covered, as of that time.")(command)


def project_options(command: F) -> F:
    for option in (
        now_and_json_options,
        _shared("-p", "--param", "params", metavar="NAME=VALUE", multiple=True, help="Set a parameter."),
        _shared("-e", "--environment", "environment", metavar="ENV", help="Use an environment."),
        folder_option,
    ):
        command = option(command)
    return command


group_option = click.option("--group", metavar="NAME", help="With the job's parameters in this group or batch.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print nothing unless something fails.")
threads_option = click.option("--threads", type=click.IntRange(1), metavar="N", help="Units to do at once.")
date_option = click.option(
    "--date", metavar="DATE", help="The business date. A job with windows does only that date's."
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def folder() -> str:
    return str(click.get_current_context().meta.get("folder", "."))


def project_folder() -> str:
    """That of -C, or else the nearest at or above the current one."""
    from tidebook.config.load import nearest_project

    return click.get_current_context().meta.get("folder") or str(nearest_project(Path.cwd()))


def open_project(observer: Observer | None = None) -> Project:
    from tidebook.api import Project
    from tidebook.cli.progress import Notices

    given = click.get_current_context().meta
    return Project(
        project_folder(),
        environment=given.get("environment"),
        params=given.get("params"),
        now=given.get("now"),
        observer=observer or Notices(),
    )
