"""A job with its parameters settled: their values, and what each means for the job's units."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property
from itertools import product
from typing import Any
from zoneinfo import ZoneInfo

from tidebook.config.compute import Compute, DaskCompute
from tidebook.config.job import Job
from tidebook.config.model import Model, templates
from tidebook.config.references import SYSTEM_PARAMETERS, declared_parameters, names_used, parts_of, unknown_compute
from tidebook.config.scalars import parse_integer
from tidebook.connectors.spark.support import check_supported
from tidebook.errors import Failure, UsageError
from tidebook.planning import parameters
from tidebook.planning.basis import Basis
from tidebook.planning.parameters import COMPUTE, CONTROLS, INVOCATION, SYSTEM
from tidebook.planning.timeline import timeline
from tidebook.planning.units import ALWAYS, Key, Unit, Window, make_key
from tidebook.runner.call import Call
from tidebook.runner.outputs import output_variables, session_version
from tidebook.runner.session import Session
from tidebook.task import Item
from tidebook.templates import Credential, Lazy, Scope, Template, Text, Time, Value, fingerprint
from tidebook.times import end_instant, parse_time, to_datetime, to_instant

_OUTSIDE_A_BATCH = {"batch_id": "-1", "stage_id": "-1", "job_group": "", "stage": ""}
_PER_UNIT = ("business_date", "window", "job_instance_id", "idempotency_key")


class Binding:
    def __init__(self, session: Session, job: Job, call: Call) -> None:
        self.session, self.job, self.call = session, job, call
        self.upstream: dict[str, Binding] = {}
        """The jobs that it needs, where they have entries of their own."""
        project, environment = session.project, session.environment
        self.zone: ZoneInfo = call.repairing.zone if call.repairing else project.zone_of(job)
        self.timeline = timeline(job.window, project.timezone, session.as_of)
        system = {**_OUTSIDE_A_BATCH, "job_config_name": job.name, "environment": environment, **call.system}
        self.offers = parameters.resolve(
            project,
            job,
            environment,
            invocation=call.invocation,
            entry=call.entry,
            system={name: Text.literal(value) for name, value in system.items()},
        )
        self.values = {name: offers[0].value for name, offers in self.offers.items()}
        own = [job.replace(params={}, alerts=None), *parts_of(project, job, environment)[1:]]
        self._templates = list(templates(own))
        self.used = self.mentioned = names_used(self._templates, self.values)
        if job.calls_python:
            given = self.values.keys() - {*SYSTEM_PARAMETERS}
            self.used = self.used | given | names_used((self.values[name] for name in given), self.values)
        credentials = (template for template in self._templates if isinstance(template, Credential))
        self._credentials = names_used(credentials, self.values) - {*SYSTEM_PARAMETERS}

    def check(self) -> None:
        """Find what would fail every unit: a parameter with no value, an unset variable, a key that cannot decrypt."""
        declared, secrets = declared_parameters(self.session.project, self.job), self.session.secrets
        try:
            for template in (*self._templates, *(self.values[name] for name in self.used & self.values.keys())):
                for root, *rest in template.names:
                    if root == "env" and rest:
                        secrets.env(rest[0])
                    elif root in declared and root not in self.values and root not in self.job.for_each:
                        raise Failure(f"Parameter `{root}` has no value. Pass one: -p {root}=VALUE")
                for ciphertext in template.ciphertexts:
                    secrets.decrypt(ciphertext)
            for name in self._credentials & self.values.keys():
                secrets.add(self.text(name) or "")
            _ = self.basis, self.fixed_key, self.context, self.compute, self.threads, self.full, self.within
            _ = self.number("batch_id"), self.number("stage_id")
            check_supported(self.session.site(self.scope), self.job, shares_session=self.call.session)
        except Failure as error:
            raise UsageError(f"Job `{self.job.name}` cannot run. {error}") from error

    # Values

    @cached_property
    def scope(self) -> Scope:
        """What templates see apart from any one unit."""
        values: dict[str, Value | Lazy] = {
            name: text.source if text.is_constant and "$${" not in text.source else Lazy(text.value)
            for name, text in self.values.items()
        }
        values = {**output_variables(self), **values}
        today = to_instant(to_datetime(self.session.as_of, self.zone).date(), self.zone)
        scope = Scope({**values, "business_date": Time(today, self.zone, "business")}, self.session.secrets)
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
        known = self.session.project.connections_in(self.session.environment)
        return names_used(templates([section, known.get(getattr(section, "connection", ""))]), self.values)

    def flag(self, name: str) -> bool:
        return parameters.is_on(name, self.text(name) or "")

    @cached_property
    def context(self) -> dict[str, str | None]:
        mask = self.session.secrets.mask
        return {name: (text := self.text(name)) and mask(text) for name in self.session.project.context}

    def unit_scope(self, unit: Unit, variables: Mapping[str, Value]) -> Scope:
        values: dict[str, Value] = {**dict(unit.key), **variables, "business_date": self.business_date(unit)}
        if unit.window != ALWAYS:
            values["window"] = {name: Time(edge, self.zone, "iso") for name, edge in unit.window._asdict().items()}
        return self.scope.child(values)

    def business_date(self, unit: Unit) -> Value:
        if unit.window != ALWAYS:
            return Time(unit.window.start, self.zone, "business")
        if dated := dict(unit.key).get("business_date"):
            return Time(to_instant(parse_time(dated), self.zone), self.zone, "business")
        return self.scope.lookup("business_date")

    def time_of(self, key: Key, window: Window) -> Window:
        """The time that a unit is about. Without a window, that is its business date if it has one."""
        if window != ALWAYS or not (dated := dict(key).get("business_date")):
            return window
        moment = parse_time(dated)
        start, dates = to_instant(moment, self.zone), self.call.batch_dates
        day = Window(start, max(start + 1, end_instant(moment, self.zone)))
        return next(dates.windows(Window(start, start + 1)), day) if dates else day

    def step_columns(self) -> dict[str, Any]:
        """The signature is equal for calls that do the same thing, which is what `--resume` goes by."""
        date, call = str(self.scope.lookup("business_date")), self.call
        values = {
            name: explained["value"]
            for name, explained in self.explain(self.scope).items()
            if explained["from"] != SYSTEM
            and name not in (parameters.RESUME, parameters.PARTIAL, COMPUTE, "business_date")
        }
        what = (self.session.environment, self.job.name, date, sorted(values.items()), call.within, call.redo)
        signature = hashlib.sha256(f"{what!r}{self.session_version or ''}".encode()).hexdigest()[:32]
        return {"environment": what[0], "signature": signature, "business_date": date, "context": self.context}

    def explain(self, scope: Scope, key: Key = (), names: Iterable[str] | None = None) -> dict[str, dict[str, Any]]:
        """Each parameter's value, masked, with the layer that gave it and the layers that it hid."""
        explained: dict[str, dict[str, Any]] = {}
        for name in self.offers if names is None else names:
            won, *hidden = self.offers[name]
            explained[name] = {"value": self._shown(name, won.value, scope), "from": won.layer}
            if hidden := [offer for offer in hidden if offer.layer != SYSTEM]:
                explained[name]["hides"] = [
                    {"value": self._shown(name, value, scope), "from": by} for by, value in hidden
                ]
        for name, value in key:
            if name not in explained:
                explained[name] = {"value": value, "from": "for_each" if name in self.job.for_each else "key"}
        return explained

    def explain_all(self) -> dict[str, dict[str, Any]]:
        """Also the parameters that have no value, and those that each unit gives."""
        explained = self.explain(self.scope)
        date = explained.setdefault("business_date", {"from": SYSTEM})
        date["value"] = str(self.scope.lookup("business_date"))
        for name, values in self.job.for_each_values().items():
            explained.setdefault(name, {"value": list(values), "from": "for_each"})
        for name in ("job_instance_id", *self.job.params, *self.session.project.context):
            explained.setdefault(name, {"value": None, "from": SYSTEM if name in SYSTEM_PARAMETERS else None})
        return dict(sorted(explained.items()))

    def _shown(self, name: str, value: Text, scope: Scope) -> str:
        if name in self._credentials or value.ciphertexts or any(path[0] == "env" for path in value.names):
            return "***"
        with suppress(Failure):
            return scope.secrets.mask(value.render(scope))
        return scope.secrets.mask(value.source)

    # What the values mean for the run

    @cached_property
    def within(self) -> Window | None:
        """The stretch of time that the call is limited to."""
        if self.job.window is None:
            return None
        if self.call.batch_date and not self.call.within:
            # The windows that end on the batch's date, so that a month is done with its last day.
            return Window(*map(self.timeline.floor, self.call.batch_date))
        if self.call.within or (given := self._date(self.scope)) is None:
            return self.call.within
        start = to_instant(given, self.zone)
        return Window(start, start + 1 if isinstance(given, datetime) else end_instant(given, self.zone))

    @property
    def full(self) -> bool:
        return self.call.full or (self.flag(parameters.LOAD_TYPE) and self.job.keeps_receipts)

    @cached_property
    def compute(self) -> Compute | None:
        """None, for no name or an empty one, is the runner itself."""
        name, known = self.text(COMPUTE), self.session.project.compute_in(self.session.environment)
        if name and name not in known:
            raise UsageError(f"Job `{self.job.name}` cannot run. {unknown_compute(name, known)}")
        in_session = self.call.session and (self.job.sql or self.job.component)  # A worker could not share it.
        return known[name] if name and not (in_session and isinstance(known[name], DaskCompute)) else None

    @property
    def threads(self) -> int:
        return self.chosen_threads or self.job.default_threads

    @property
    def chosen_threads(self) -> int | None:
        text = self.text(parameters.THREADS)
        if text and not (text.isdecimal() and int(text)):
            raise UsageError(f"Parameter `{parameters.THREADS}` cannot be `{text}`. Give a number from 1 up.")
        return self.call.threads or int(text or 0) or self.job.threads

    # What the values mean for state

    @cached_property
    def fixed_key(self) -> dict[str, str]:
        """The part of every unit's key that the call decides."""
        job, defaults = self.job, self.session.project.context
        names = {name for name, parameter in job.params.items() if parameter.scope == "key"}
        # A column at its default stays out of the key, so that adding one leaves finished units as they are. And a
        # load that never mentions a column reads the same rows for each value, so more units would double them.
        for name, default in defaults.items():
            if (not job.to or name in self.used) and self.text(name) != (default and default.render(self.scope)):
                names.add(name)
        key = {name: text for name in names - job.for_each.keys() if (text := self.text(name)) is not None}
        for name in key:
            if self._is_secret(name):
                raise Failure(f"Parameter `{name}` holds a secret, and the keys of units are stored in the clear.")
        if job.window is None and "business_date" in self.used and not self.call.repairing and not job.lists_files:
            key["business_date"] = str(self.scope.lookup("business_date")).removesuffix(" 00:00:00")
        return key

    def is_own(self, key: Key) -> bool:
        """Whether a key is one of this call's, and not of a call with other parameters, context or date."""
        return {name: value for name, value in key if name in self.chosen_by_call} == self.fixed_key

    @cached_property
    def chosen_by_call(self) -> set[str]:
        return {*self.job.params, *self.session.project.context, "business_date"} - self.job.for_each.keys()

    @cached_property
    def session_version(self) -> str | None:
        return session_version(self)

    def items(self) -> Iterator[Item]:
        """The keys that the config and the call give, before any file or row is looked at."""
        lists = self.job.for_each_values()
        for name in lists.keys() & self.call.invocation.keys():
            lists[name] = (self.text(name) or "",)
        for values in product(*lists.values()):
            yield Item(make_key({**self.fixed_key, **dict(zip(lists, values, strict=True))}), {}, self.session_version)

    @cached_property
    def basis(self) -> Basis:
        job = self.job
        settings = {name for name, parameter in job.params.items() if parameter.scope == "setting"}
        ignored = {*SYSTEM_PARAMETERS, *CONTROLS, *settings, *self._credentials, *self.fixed_key, *job.variables()}
        optional = {path[0] for template in self._templates for path in template.optional_names} - {"env"}
        names = (self.used & (self.values.keys() | optional)) - ignored
        layout = f"with {'a' if job.window else 'no'} window{f' as {job.to.layout}' if job.to else ''}"
        return Basis(layout, {name: self._basis_value(name) for name in sorted(names)})

    @cached_property
    def basis_text(self) -> str:
        return str(self.basis)

    @property
    def passed(self) -> set[str]:
        return {name for name, offers in self.offers.items() if offers[0].layer == INVOCATION}

    def _basis_value(self, name: str) -> str | None:
        if name not in self.values:
            return None
        template = self.values[name]
        depends_on = names_used([template], self.values) - {"env"}
        if depends_on - self.values.keys() or depends_on & {*_PER_UNIT, *SYSTEM_PARAMETERS, *self.fixed_key}:
            return self.session.secrets.mask(template.source)
        text = template.render(self.scope)
        return fingerprint(text) if self._is_secret(name) else text

    def _is_secret(self, name: str) -> bool:
        chain = {name, *names_used([self.values[name]], self.values)}
        sources: list[Template] = [self.values[link] for link in chain & self.values.keys()]
        return "env" in chain or name in self._credentials or any(source.ciphertexts for source in sources)
