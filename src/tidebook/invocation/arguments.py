"""Turning what a caller typed into checked values."""

from collections.abc import Collection, Iterable
from datetime import date, datetime, tzinfo
from typing import TypeAlias

from tidebook.config.job import Job
from tidebook.config.names import SYSTEM_PARAMETERS, declared_parameters, unknown_names
from tidebook.config.problems import ConfigError
from tidebook.config.project import Project
from tidebook.errors import NotFound, UsageError, suggest
from tidebook.ledger.runs import Status
from tidebook.planning.parameters import ALIASES, CONTROLS
from tidebook.planning.units import Window
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.runtime import Runtime
from tidebook.times import Instant, end_instant, parse_time, to_instant

When: TypeAlias = str | date | datetime


def read_time(value: When, what: str) -> date:
    if not isinstance(value, str | date):
        raise UsageError(f"{what}: {value!r} is no date. Give a date, a datetime, or text such as 2026-01-31.")
    try:
        return parse_time(value if isinstance(value, str) else value.isoformat())
    except ValueError as error:
        raise UsageError(f"{what}: {error}") from error


def read_now(value: When, project: Project) -> Instant:
    moment = read_time(value, "--now")
    if project.is_loop:
        return to_instant(datetime.fromisoformat(moment.isoformat()).astimezone(), project.timezone)
    return to_instant(moment, project.timezone)


def read_range(start: When, end: When | None, zone: tzinfo) -> Window:
    """With no `end`, one date or one instant."""
    first = to_instant(read_time(start, "--date" if end is None else "--start"), zone)
    if end is None:
        return Window(first, max(first + 1, end_instant(read_time(start, "--date"), zone)))
    stretch = Window(first, end_instant(read_time(end, "--end"), zone))
    if stretch.end <= stretch.start:
        raise UsageError(f"--end {end} is not after --start {start}.")
    return stretch


def read_status(text: str | None) -> str | None:
    if text and text.upper() not in list(Status):
        raise UsageError(f"`{text.upper()}` is not a status.{suggest(text, Status)}")
    return text.upper() if text else None


def check_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise NotFound(f"There is no {kind} `{name}`.{suggest(name, known)}")


def check_names(project: Project, jobs: Iterable[Job], params: Collection[str]) -> None:
    jobs = list(jobs)
    problems = list(unknown_names(project, jobs, params))
    if any(job.component for job in jobs):
        from tidebook.components.component import component_problems

        problems += component_problems(jobs)
    if problems:
        raise ConfigError(problems)


def check_spelling(runtime: Runtime, bound_jobs: list[BoundJob], params: Iterable[str]) -> None:
    """A parameter that no job knows gets a notice. A slip for one that would then keep its default is refused."""
    known = {*SYSTEM_PARAMETERS, *CONTROLS, *ALIASES}
    for bound in bound_jobs:
        known |= declared_parameters(runtime.project, bound.job) | {*bound.job.for_each}
        known |= bound.mentioned
    for name in params:
        if name in ("window", "env") or name.startswith(("window.", "env.")):
            raise UsageError(f"`{name}` cannot be set with -p.")
        if name not in known and "mean" in (hint := suggest(name, known - {*params}, closeness=0.8)):
            raise UsageError(f"No job here has a parameter `{name}`.{hint}")
        if name not in known and not any(name in bound.used for bound in bound_jobs):
            runtime.observer.notice(f"No job here uses a parameter `{name}`, so it changes nothing.")
