"""The commands that messages tell people to run."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from tidebook.config.project import DEFAULT_ENVIRONMENT
from tidebook.planning.units import ALWAYS, Key, Window
from tidebook.runner.binding import Binding
from tidebook.runner.session import Session


def command(session: Session, *words: str, params: Mapping[str, str] = {}, anywhere: bool = False) -> str:
    """With `anywhere`, it works from any folder, and otherwise from the current one."""
    root = session.project.root
    place = ("-C", str(root)) if anywhere or root != Path.cwd() else ()
    environment = () if session.environment == DEFAULT_ENVIRONMENT else ("-e", session.environment)
    values = (word for name, value in params.items() for word in ("-p", f"{name}={value}"))
    return session.secrets.mask(shlex.join(("tidebook", *words, *values, *environment, *place)))


def run_command(binding: Binding, key: Key = (), *, anywhere: bool = False) -> str:
    """The command that does what a job has left to do, with the parameters that give this key."""
    return command(binding.session, "run", binding.job.name, params=_parameters(binding, key), anywhere=anywhere)


def redo_command(binding: Binding, stretch: Window, key: Key = (), *, anywhere: bool = False) -> str:
    """The command that does one stretch of a job again, for one key or for all."""
    if stretch == ALWAYS:
        return run_command(binding, key, anywhere=anywhere)
    params = _parameters(binding, key)
    start, end = stretch.bounds(binding.zone)
    keys = (word for name, value in key if name not in params for word in ("--key", f"{name}={value}"))
    words = ("backfill", binding.job.name, "--start", start, "--end", end, *keys)
    return command(binding.session, *words, params=params, anywhere=anywhere)


def _parameters(binding: Binding, key: Key) -> dict[str, str]:
    passed = {
        name: binding.text(name) or ""
        for name in sorted(binding.mentioned & binding.values.keys())
        if binding.offers[name][0].layer in ("invocation", "group entry") and name != "business_date"
    }
    return passed | {name: value for name, value in key if name in binding.identity.chosen_by_call}
