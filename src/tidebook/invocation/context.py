"""What every call begins with: a project, an environment, parameters and a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tidebook.config.job import Job
from tidebook.config.load import load_project
from tidebook.config.project import DEFAULT_ENVIRONMENT, Project
from tidebook.connectors.context import ConnectorContext
from tidebook.errors import UsageError
from tidebook.invocation.arguments import When, read_now, read_time
from tidebook.planning.parameters import PARTIAL, RESUME
from tidebook.runner.bound_job import BoundJob, RunOptions
from tidebook.runner.results import Observer
from tidebook.runner.runtime import Runtime
from tidebook.runner.suggested_commands import command
from tidebook.templates import Text
from tidebook.times import Instant


@dataclass(frozen=True)
class Caller:
    config: Project
    environment: str
    params: Mapping[str, str]
    now: Instant | None
    """None for the real time."""
    observer: Observer

    @classmethod
    def at(
        cls,
        folder: Path,
        environment: str | None = None,
        params: Mapping[str, object] = {},
        now: When | None = None,
        observer: Observer | None = None,
    ) -> Self:
        config = load_project(folder, params)
        instant = None if now is None else read_now(now, config)
        return cls(config, DEFAULT_ENVIRONMENT, {}, instant, observer or Observer()).using(environment, params)

    def __post_init__(self) -> None:
        self.config.environment(self.environment)  # refuses one that does not exist

    def using(self, environment: str | None = None, params: Mapping[str, object] = {}) -> Self:
        given = {name: str(value) for name, value in params.items() if value is not None}
        environment = environment or given.get("environment") or self.environment
        return replace(self, environment=environment, params={**self.params, **given})

    def runtime(self) -> Runtime:
        return Runtime(self.config, self.environment, self.now, self.observer)

    def options(
        self,
        *,
        date: When | None = None,
        partial: bool = False,
        resume: bool = False,
        threads: int | None = None,
        stages: Sequence[str] = (),
        keys: Mapping[str, str] | None = None,
        **more: Any,
    ) -> RunOptions:
        if threads is not None and threads < 1:
            raise UsageError(f"`threads` cannot be {threads}. Give a number from 1 up.")
        if keys and not isinstance(keys, Mapping):
            raise UsageError('`keys` takes names with their values, as in `keys={"region": "eu"}`.')
        more |= {"stages": (stages,) if isinstance(stages, str) else tuple(stages), "keys": keys or {}}
        flags = {name: "Y" for name, on in ((PARTIAL, partial), (RESUME, resume)) if on}
        dated = {} if date is None else {"business_date": str(read_time(date, "--date"))}
        values = {**self.params, **flags, **dated}
        return RunOptions(
            invocation={name: Text.literal(value) for name, value in values.items()}, threads=threads, **more
        )

    def command(self, *words: str) -> str:
        """A command line for this project and environment, to show to the user."""
        with self.runtime() as runtime:
            return command(runtime, *words)

    def connector_context(self, runtime: Runtime) -> ConnectorContext:
        """For using a connection outside any job."""
        return runtime.connector_context(BoundJob(runtime, Job().named(""), self.options()).scope)
