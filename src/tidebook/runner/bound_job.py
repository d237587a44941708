"""A job with its parameters settled: their values, and what they ask of the run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from zoneinfo import ZoneInfo

from tidebook.config.compute import Compute, DaskCompute
from tidebook.config.job import Job
from tidebook.config.model import Model, templates
from tidebook.config.names import SYSTEM_PARAMETERS, declared_parameters, names_used, parts_of
from tidebook.config.references import unknown_compute
from tidebook.config.scalars import parse_integer
from tidebook.engines.spark.support import check_supported
from tidebook.errors import Failure, UsageError
from tidebook.planning import parameters
from tidebook.planning.parameters import COMPUTE, Layer, Restored
from tidebook.planning.timeline import Timeline, timeline
from tidebook.planning.units import ALWAYS, Unit, Window
from tidebook.runner.identity import Identity
from tidebook.runner.outputs import output_variables
from tidebook.runner.runtime import Runtime
from tidebook.templates import Lazy, Scope, Text, Time, Value
from tidebook.times import end_instant, parse_time, to_datetime, to_instant

_OUTSIDE_A_BATCH = {"batch_id": "-1", "stage_id": "-1", "job_group": "", "stage": ""}


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    invocation: Layer = field(default_factory=dict)
    entry: Layer = field(default_factory=dict)
    """The parameters of the group entries that lead to the job."""
    system: Mapping[str, str] = field(default_factory=dict)
    """System parameters that a group or batch sets, such as `job_group` and `batch_id`."""
    group: str | None = None
    """Run the named job alone, with the parameters that it has in this group or batch."""
    origin: str | None = field(default=None, compare=False)
    """The outermost group or batch that leads to the job."""
    position: tuple[int, ...] = field(default=(), compare=False)
    """Of its entry in each group on the way, since one job may be listed twice."""
    zone: ZoneInfo | None = None
    """For a job with no window: that of its batch, or of the job that it recovers."""
    threads: int | None = None
    session: bool = False
    """SQL and component jobs share a database session, and intermediate tables last only as long."""

    within: Window | None = None
    """Only the windows that overlap this."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Only the keys that have these values."""
    only: tuple[Unit, ...] | None = None
    """Exactly these units."""
    redo: bool = False
    """Whatever the ledger says."""
    keeps_params: bool = False
    """Units are done with the parameter values that they were done with before, unless the call gives others."""
    restored: Restored = field(default_factory=dict)
    """One set of such values. Only the units that need exactly these are planned."""
    full: bool = False
    repair: bool = False
    """`verify` has found the units damaged."""
    recovering: BoundJob | None = None
    """The job whose failed units this one is to recover."""

    stages: tuple[str, ...] = ()
    """Only these stages of a batch."""
    batch_dates: Timeline | None = None
    batch_date: Window | None = None
    revisit: bool = False
    """The date has been done before, so a job that otherwise runs every time runs only if it is stale or failed."""


class BoundJob:
    def __init__(self, runtime: Runtime, job: Job, options: RunOptions) -> None:
        self.runtime, self.job, self.options = runtime, job, options
        self.upstream: dict[str, BoundJob] = {}
        """The jobs that it needs, where they have entries of their own."""
        project, environment = runtime.project, runtime.environment
        self.zone = options.zone if options.zone and (options.recovering or not job.window) else project.zone_of(job)
        self.sql_zone = job.sql_timezone or project.zone_of(job)
        """A run replaces it once the job's history is known: see `sql_zone`."""
        self.timeline = _timeline(runtime, job)
        system = {**_OUTSIDE_A_BATCH, "job_config_name": job.name, "environment": environment, **options.system}
        self.candidates = parameters.resolve(
            project,
            job,
            environment,
            restored=options.restored,
            invocation=options.invocation,
            entry=options.entry,
            system={name: Text.literal(value) for name, value in system.items()},
        )
        self.values = {name: candidates[0].value for name, candidates in self.candidates.items()}
        own = [job.replace(params={}, alerts=None), *parts_of(project, job, environment)[1:]]
        self.templates = list(templates(own))
        self.used = self.mentioned = names_used(self.templates, self.values)
        if job.calls_python:
            given = self.values.keys() - {*SYSTEM_PARAMETERS}
            self.used = self.used | given | names_used((self.values[name] for name in given), self.values)
        self.credentials = names_used(runtime.credentials, self.values) - {*SYSTEM_PARAMETERS, *project.context}
        """The parameters that some job of the project uses as a credential."""
        self.identity = Identity(self)

    def check(self) -> None:
        """Find what would fail every unit: a parameter with no value, an unset variable, a key that cannot decrypt."""
        declared, secrets = declared_parameters(self.runtime.project, self.job), self.runtime.secrets
        try:
            for template in (*self.templates, *(self.values[name] for name in self.used & self.values.keys())):
                for root, *rest in template.names:
                    if root == "env" and rest:
                        secrets.env(rest[0])
                    elif root in declared and root not in self.values and root not in self.job.for_each:
                        raise Failure(f"Parameter `{root}` has no value. Pass one: -p {root}=VALUE")
                for ciphertext in template.ciphertexts:
                    secrets.decrypt(ciphertext)
            for name in self.credentials & self.used & self.values.keys():
                secrets.add(self.text(name) or "")
            _ = self.identity.basis, self.context, self.compute, self.threads, self.full, self.within
            _ = self.number("batch_id"), self.number("stage_id")
            check_supported(self.runtime.connector_context(self.scope), self.job, shares_session=self.options.session)
        except Failure as error:
            raise UsageError(f"Job `{self.job.name}` cannot run. {error}") from error

    @cached_property
    def scope(self) -> Scope:
        """What templates see apart from any one unit."""
        values: dict[str, Value | Lazy] = {
            name: text.source if text.is_constant and "$${" not in text.source else Lazy(text.value)
            for name, text in self.values.items()
        }
        values = {**output_variables(self), **values}
        today = to_instant(to_datetime(self.runtime.as_of, self.zone).date(), self.zone)
        scope = Scope({**values, "business_date": Time(today, self.zone, "business")}, self.runtime.secrets)
        given = self._date(scope)
        instant = today if given is None else to_instant(given, self.zone)
        return scope.child({"business_date": Time(instant, self.zone, "business")})

    def _date(self, scope: Scope) -> date | None:
        text = self.values["business_date"].render(scope) if "business_date" in self.values else ""
        try:
            return parse_time(text) if text else None
        except ValueError as error:
            raise UsageError(f"The business date is wrong: {error}") from error

    def text(self, name: str) -> str | None:
        return self.values[name].render(self.scope) if name in self.values else None

    def number(self, name: str) -> int:
        try:
            return parse_integer(self.text(name) or "")
        except ValueError as error:
            raise UsageError(f"In parameter `{name}`: {error}") from error

    def used_by(self, section: Model | None) -> set[str]:
        """The names that one section of the job uses, with its connection."""
        known = self.runtime.project.connections_in(self.runtime.environment)
        return names_used(templates([section, known.get(getattr(section, "connection", ""))]), self.values)

    def flag(self, name: str) -> bool:
        return parameters.is_on(name, self.text(name) or "")

    @cached_property
    def context(self) -> dict[str, str | None]:
        mask = self.runtime.secrets.mask_whole
        return {name: (text := self.text(name)) and mask(text) for name in self.runtime.project.context}

    def unit_scope(self, unit: Unit, variables: Mapping[str, Value]) -> Scope:
        values: dict[str, Value] = {**dict(unit.key), **variables, "business_date": self.business_date(unit)}
        if unit.window != ALWAYS:
            values["window"] = {name: Time(edge, self.zone, "iso") for name, edge in unit.window._asdict().items()}
        return self.scope.child(values)

    def business_date(self, unit: Unit) -> Value:
        if unit.window != ALWAYS:
            return Time(unit.window.start, self.zone, "business")
        if (dated := dict(unit.key).get("business_date")) and not self.identity.ignores_date:
            return Time(to_instant(parse_time(dated), self.zone), self.zone, "business")
        return self.scope.lookup("business_date")

    @cached_property
    def within(self) -> Window | None:
        """The stretch of time that the call is limited to."""
        if self.job.window is None:
            return None
        if self.options.batch_date and not self.options.within:
            # The windows that end on the batch's date, so that a month is done with its last day.
            return Window(*map(self.timeline.floor, self.options.batch_date))
        if self.options.within or (given := self._date(self.scope)) is None:
            return self.options.within
        start = to_instant(given, self.zone)
        return Window(start, start + 1 if isinstance(given, datetime) else end_instant(given, self.zone))

    @property
    def full(self) -> bool:
        return self.options.full or (self.flag(parameters.LOAD_TYPE) and self.job.keeps_receipts)

    @property
    def keeps_params(self) -> bool:
        has_past = self.job.settles or self.identity.is_dated
        return self.options.keeps_params and has_past and not (self.options.recovering or self.full)

    @cached_property
    def compute(self) -> Compute | None:
        """None, for no name or an empty one, is the runner itself."""
        name, known = self.text(COMPUTE), self.runtime.project.compute_in(self.runtime.environment)
        if name and name not in known:
            raise UsageError(f"Job `{self.job.name}` cannot run. {unknown_compute(name, known)}")
        in_session = self.options.session and (self.job.sql or self.job.component)  # A worker could not share it.
        return known[name] if name and not (in_session and isinstance(known[name], DaskCompute)) else None

    @property
    def threads(self) -> int:
        return self.chosen_threads or self.job.default_threads

    @property
    def chosen_threads(self) -> int | None:
        text = self.text(parameters.THREADS)
        if text and not (text.isdecimal() and int(text)):
            raise UsageError(f"Parameter `{parameters.THREADS}` cannot be `{text}`. Give a number from 1 up.")
        return self.options.threads or int(text or 0) or self.job.threads


def _timeline(runtime: Runtime, job: Job) -> Timeline:
    """With `every: none` a window ends now, unless what the job needs is not due that far yet."""
    project = runtime.project
    own = timeline(job.window, project.timezone, runtime.as_of)
    if job.window and own.unsplit_from is not None:
        needs = (_timeline(runtime, project.jobs[need]) for need in job.needs)
        ends = [need.due.end for need in needs if need.due.end < need.pieces[-1].extent.end]
        return timeline(job.window, project.timezone, min([runtime.as_of, *ends]))
    return own
