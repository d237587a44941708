"""Building the `tidebook` commands that messages suggest, ready to paste into a shell."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from tidebook.config.project import DEFAULT_ENVIRONMENT
from tidebook.planning.parameters import EARLIER, ENTRY, INVOCATION
from tidebook.planning.units import ALWAYS, Key, Window
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.runtime import Runtime


def command(runtime: Runtime, *words: str, params: Mapping[str, str] = {}, anywhere: bool = False) -> str:
    """A command for this project and environment. It works from the current folder, or with `anywhere`, from any.

    It is not masked, since that would make it another command. Names, dates and keys are stored in the clear anyway.
    """
    root = runtime.project.root
    place = ("-C", str(root)) if anywhere or root != Path.cwd() else ()
    environment = () if runtime.environment == DEFAULT_ENVIRONMENT else ("-e", runtime.environment)
    values = (word for name, value in params.items() for word in ("-p", f"{name}={value}"))
    return shlex.join(("tidebook", *words, *values, *environment, *place))


def run_command(bound: BoundJob, key: Key = (), *, anywhere: bool = False) -> str:
    """The command that runs a job's pending units, with the parameters that give this key."""
    return _job_command(bound, key, "run", anywhere=anywhere)


def rebuild_command(bound: BoundJob) -> str:
    """The command that rebuilds a job from scratch."""
    return _job_command(bound, (), "run", "--full")


def redo_command(bound: BoundJob, period: Window, key: Key = (), *, anywhere: bool = False) -> str:
    """The command that runs one period of a job again, for one key or for all."""
    if period == ALWAYS:
        return run_command(bound, key, anywhere=anywhere)
    return backfill_command(bound, period, key, anywhere=anywhere)


def backfill_command(bound: BoundJob, period: Window, key: Key, *, anywhere: bool = False) -> str:
    return _job_command(bound, key, "backfill", *_range_arguments(bound, period, key), anywhere=anywhere)


def skip_command(bound: BoundJob, period: Window, key: Key) -> str:
    return _job_command(bound, key, "skip", *_range_arguments(bound, period, key))


def _range_arguments(bound: BoundJob, period: Window, key: Key) -> tuple[str, ...]:
    own = (pair for pair in key if pair[0] not in bound.unit_keys.parameter_names)
    keys = (word for name, value in own for word in ("--key", f"{name}={value}"))
    if period == ALWAYS:
        return tuple(keys)
    start, end = period.bounds(bound.zone)
    return "--start", start, "--end", end, *keys


def _job_command(bound: BoundJob, key: Key, verb: str, *words: str, anywhere: bool = False) -> str:
    """A command on one job, with the parameters that reproduce this binding.

    A group's parameters may be templates or secrets, so the command names the group and not their values.
    """
    winners = {name: bound.candidates[name][0] for name in sorted(bound.used & bound.candidates.keys())}
    params = {
        name: "***" if name in bound.credentials else bound.runtime.secrets.mask(offer.value.source)
        for name, offer in winners.items()
        if offer.layer in (INVOCATION, EARLIER) and name != "business_date"
    }
    fixed = {name: value for name, value in key if name in bound.unit_keys.parameter_names}
    params |= fixed
    date = ("--date", params.pop("business_date")) if "business_date" in params else ()
    in_group = any(offer.layer == ENTRY and name not in fixed for name, offer in winners.items())
    group = ("--group", bound.options.origin) if in_group and bound.options.origin else ()
    return command(bound.runtime, verb, bound.job.name, *words, *date, *group, params=params, anywhere=anywhere)
