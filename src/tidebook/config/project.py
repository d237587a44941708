"""The top level of a project."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from tidebook.config.alerts import Alerts
from tidebook.config.compute import Compute
from tidebook.config.files import StoreSettings
from tidebook.config.flows import Batch, Group
from tidebook.config.http import HttpSettings
from tidebook.config.job import Job
from tidebook.config.model import EMPTY, Model
from tidebook.config.scalars import Name, TimeLimit, Variable, Zone
from tidebook.config.schedules import Schedule
from tidebook.errors import UsageError, suggest
from tidebook.templates import Text, Url
from tidebook.times import DAY, SECOND, Duration, Instant

DEFAULT_ENVIRONMENT = "default"


class Connection(HttpSettings, StoreSettings):
    SHORT = "url"

    url: Annotated[Url, "The address of a database, a store or an API."]


WAREHOUSE = Connection(url=Url("duckdb:///warehouse.duckdb"))


class Environment(Model):
    params: Annotated[Mapping[str, Text | None], "Parameters and context values."] = EMPTY
    connections: Annotated[Mapping[Name, Connection], "Connections that replace or add to the project's."] = EMPTY
    compute: Annotated[Mapping[Name, Compute], "Clusters that replace or add to the project's."] = EMPTY
    alerts: Annotated[Alerts | None, "Where alerts go, in place of the project's. `{}` turns all of them off."] = None


class ProjectFile(Model):
    timezone: Annotated[Zone, "The zone of dates and windows. Default: UTC."] = ZoneInfo("UTC")
    ledger: Annotated[Url | None, "The ledger's URL. Default: sqlite:///.tidebook/ledger.db."] = None
    lease: Annotated[TimeLimit, "How long a silent runner keeps its units. Default: PT1M."] = Duration(
        0, 0, 60 * SECOND
    )
    include: Annotated[tuple[str, ...], "Globs of more project files."] = ()
    context: Annotated[Mapping[Variable, Text | None], "Context columns and their defaults."] = EMPTY
    connections: Annotated[Mapping[Name, Connection], "Named databases, stores and APIs."] = EMPTY
    compute: Annotated[Mapping[Name, Compute], "Named Dask and Spark clusters."] = EMPTY
    environments: Annotated[Mapping[Name, Environment], "Settings chosen with -e. Each has its own state."] = EMPTY
    alerts: Annotated[Alerts, "Where alerts go."] = Alerts()
    jobs: Annotated[Mapping[Name, Job], "The jobs, by name."] = EMPTY
    groups: Annotated[Mapping[Name, Group], "Jobs in an order."] = EMPTY
    batches: Annotated[Mapping[Name, Batch], "Groups taken through stages, business date by business date."] = EMPTY
    schedules: Annotated[Mapping[Name, Schedule], "What `tidebook serve` starts by the clock."] = EMPTY


class Project(ProjectFile):
    """All of a project's files as one, and where they lie."""

    root: Path
    files: tuple[Path, ...]
    is_loop: bool
    """The folder is the state folder of `tidebook loop`."""

    @property
    def state_dir(self) -> Path:
        return self.root / ".tidebook"

    @property
    def scratch_dir(self) -> Path:
        return self.state_dir / "scratch"

    def planning_time(self, now: Instant) -> Instant:
        """A loop's days are the machine's local dates, filed as UTC days so that they survive a change of zone.

        Its clock also runs a day ahead, which makes today a finished window that `--offset 0` does just once.
        """
        return now + time.localtime(now // SECOND).tm_gmtoff * SECOND + DAY if self.is_loop else now

    @property
    def names(self) -> list[str]:
        """Everything that can be run."""
        return [*self.jobs, *self.groups, *self.batches]

    def job(self, name: str) -> Job:
        if name not in self.jobs:
            raise UsageError(f"There is no job `{name}`.{suggest(name, self.jobs)}")
        return self.jobs[name]

    def environment(self, name: str) -> Environment:
        known = {DEFAULT_ENVIRONMENT: Environment(), **self.environments}
        if name not in known:
            raise UsageError(f"There is no environment `{name}`.{suggest(name, known)}")
        return known[name]

    def connections_in(self, environment: str) -> dict[str, Connection]:
        return {"warehouse": WAREHOUSE, **self.connections, **self.environment(environment).connections}

    def compute_in(self, environment: str) -> dict[str, Compute]:
        return {**self.compute, **self.environment(environment).compute}

    def alerts_of(self, name: str, environment: str) -> Alerts:
        """A job's settings over its environment's, over the project's. An environment can also turn them all off."""
        shared, own = self.environment(environment).alerts, self.jobs[name].alerts if name in self.jobs else None
        if shared and shared.is_off:
            return Alerts()
        settings = shared.over(self.alerts) if shared else self.alerts
        return own.over(settings) if own else settings

    def zone_of(self, job: Job | Batch) -> ZoneInfo:
        if job.window is None:
            return self.timezone
        return job.window.ranges[-1].timezone or job.window.timezone or self.timezone
