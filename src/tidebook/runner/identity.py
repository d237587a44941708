"""What a call's parameters mean for state: which units are its own, and what they count as done with."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

from tidebook.config.names import SYSTEM_PARAMETERS, names_used
from tidebook.connectors.context import Item
from tidebook.errors import Failure, UsageError, suggest
from tidebook.planning.basis import Basis
from tidebook.planning.parameters import COMPUTE, CONTROLS, INVOCATION, PARTIAL, RESUME, SYSTEM
from tidebook.planning.units import ALWAYS, Key, Window, make_key
from tidebook.runner.explain import explain
from tidebook.runner.outputs import session_version
from tidebook.templates import Time, Value, fingerprint
from tidebook.times import end_instant, parse_time, to_datetime, to_instant

if TYPE_CHECKING:
    from tidebook.runner.binding import BoundJob


class Identity:
    def __init__(self, binding: BoundJob) -> None:
        self._binding, self._job, self._context = binding, binding.job, binding.runtime.project.context

    @cached_property
    def fixed_key(self) -> dict[str, str]:
        """The part of every unit's key that the call decides."""
        binding, job = self._binding, self._job
        names = {name for name, parameter in job.params.items() if parameter.scope == "key"}
        # A column at its default stays out of the key, so that adding one leaves finished units as they are. And a
        # load that never mentions a column reads the same rows for each value, so more units would double them.
        for name, default in self._context.items():
            at_default = binding.text(name) == (default and default.render(binding.scope))
            if not at_default and (not job.to or name in binding.used):
                names.add(name)
        key = {name: text for name in names - job.for_each.keys() if (text := binding.text(name)) is not None}
        for name in filter(self._is_secret, key):
            raise Failure(f"Parameter `{name}` holds a secret, and the keys of units are stored in the clear.")
        if self.is_dated:
            key["business_date"] = _date_key(binding.scope.lookup("business_date"))
        return key

    @property
    def is_dated(self) -> bool:
        """With no window, each business date is a unit of its own if the job's result depends on it."""
        binding, job = self._binding, self._job
        return "business_date" in self.deciding and not (job.window or binding.call.recovering or job.lists_files)

    @cached_property
    def deciding(self) -> set[str]:
        """The names that the job uses, without those that only test a load's rows or label those of a watermark."""
        binding, job = self._binding, self._job
        if not job.to or job.calls_python:
            return binding.used
        names = set().union(*map(binding.used_by, (job.from_, job.to, job.each_row)))
        if not job.is_incremental:
            names |= names_used(job.derive.values(), binding.values)
        lookups = [query for name, query in job.lookup.items() if name in names]
        return names.union(*map(binding.used_by, lookups))

    @property
    def ignores_date(self) -> bool:
        """Whether the job uses the business date and is one unit all the same. Release 0.2 made one for each date."""
        return "business_date" in self._binding.used - self.deciding and not (self._job.window or self._job.lists_files)

    @cached_property
    def chosen_by_call(self) -> set[str]:
        date = () if self.ignores_date else ("business_date",)
        return {*self._job.params, *self._context, *date} - self._job.for_each.keys()

    def is_own(self, key: Key, *, any_date: bool = False) -> bool:
        """Whether a key is one of this call's, and not of a call with other parameters, context or date."""
        values, chosen = dict(key), self.chosen_by_call - ({"business_date"} if any_date else set())
        return all(values.get(name) == self.fixed_key.get(name) for name in chosen)

    @cached_property
    def session_version(self) -> str | None:
        return session_version(self._binding)

    def items(self) -> Iterator[Item]:
        """The keys that the config and the call give, before any file or row is looked at."""
        lists = self._job.for_each_values()
        call = self._binding.call
        for name in lists.keys() & {*call.invocation, *call.entry} & self._binding.values.keys():
            if (value := self._binding.text(name) or "") not in lists[name]:
                raise no_such_unit(self._job.name, name, value, lists[name])
            lists[name] = (value,)
        for values in product(*lists.values()):
            yield Item(make_key({**self.fixed_key, **dict(zip(lists, values, strict=True))}), {}, self.session_version)

    def time_of(self, key: Key, window: Window) -> Window:
        """The time that a unit is about. Without a window, that is its business date if it has one."""
        if window != ALWAYS or self.ignores_date or not (dated := dict(key).get("business_date")):
            return window
        moment, zone, dates = parse_time(dated), self._binding.zone, self._binding.call.batch_dates
        start = to_instant(moment, zone)
        day = Window(start, max(start + 1, end_instant(moment, zone)))
        return next(dates.windows(Window(start, start + 1)), day) if dates else day

    @cached_property
    def basis(self) -> Basis:
        binding, job = self._binding, self._job
        plain = (template for template in binding.templates if template not in binding.runtime.credentials)
        settings = {name for name, parameter in job.params.items() if parameter.scope == "setting"}
        settings |= binding.credentials - names_used(plain, binding.values)
        ignored = {*SYSTEM_PARAMETERS, *CONTROLS, *settings, *self.fixed_key, *job.variables()}
        optional = {path[0] for template in binding.templates for path in template.optional_names} - {"env"}
        names = (binding.used & (binding.values.keys() | optional)) - ignored
        layout = f"with {'a' if job.window else 'no'} window{f' as {job.to.layout}' if job.to else ''}"
        return Basis(layout, {name: self._stored(name) for name in sorted(names)})

    @property
    def basis_text(self) -> str:
        return str(self.basis._replace(zone=self._binding.sql_zone.key))

    def differs_from(self, basis: str) -> list[str]:
        """The parameters that had another value in an earlier basis."""
        passed = {name for name, offers in self._binding.offers.items() if offers[0].layer == INVOCATION}
        return self.basis.differing(Basis.parse(basis), passed)

    def step_columns(self) -> dict[str, Any]:
        """The signature is equal for calls that do the same thing, which is what `--resume` goes by."""
        binding, call = self._binding, self._binding.call
        environment, date = binding.runtime.environment, str(binding.scope.lookup("business_date"))
        values = sorted(
            (name, explained["value"])
            for name, explained in explain(binding, binding.scope).items()
            if explained["from"] != SYSTEM and name not in (RESUME, PARTIAL, COMPUTE, "business_date")
        )
        what = (environment, self._job.name, date, values, call.within, call.batch_date, call.redo, call.position)
        signature = hashlib.sha256(repr((what, self.session_version)).encode()).hexdigest()[:32]
        return {"environment": environment, "signature": signature, "business_date": date, "context": binding.context}

    def _stored(self, name: str) -> str | None:
        """A parameter's value, or its definition if the value differs from unit to unit."""
        binding = self._binding
        if (template := binding.values.get(name)) is None:
            return None
        depends_on = names_used([template], binding.values) - {"env"}
        if depends_on - binding.values.keys() or depends_on & {*SYSTEM_PARAMETERS, *self.fixed_key}:
            return binding.runtime.secrets.mask_whole(template.source)
        text = template.render(binding.scope)
        return fingerprint(text) if self._is_secret(name) else text

    def _is_secret(self, name: str) -> bool:
        values = self._binding.values
        chain = {name, *names_used([values[name]], values)}
        encrypted = any(values[link].ciphertexts for link in chain & values.keys())
        return encrypted or "env" in chain or not chain.isdisjoint(self._binding.credentials)


def no_such_unit(job: str, name: str, value: str, known: Iterable[str]) -> UsageError:
    return UsageError(f"Job `{job}` has no unit with {name}={value}.{suggest(value, known)[:300]}")


def _date_key(date: Value) -> str:
    """With its offset in the hour that clocks repeat."""
    assert isinstance(date, Time)
    moment = to_datetime(date.instant, date.zone)
    repeated = moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()
    return str(moment) if repeated else str(date).removesuffix(" 00:00:00")
