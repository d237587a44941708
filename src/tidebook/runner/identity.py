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
from tidebook.planning.fingerprint import Basis
from tidebook.planning.parameters import COMPUTE, CONTROLS, INVOCATION, PARTIAL, RESUME, SYSTEM
from tidebook.planning.units import ALWAYS, Key, Window, make_key
from tidebook.runner.explain import explain
from tidebook.runner.outputs import session_version
from tidebook.templates import Time, Value, fingerprint
from tidebook.times import end_instant, parse_time, to_datetime, to_instant

if TYPE_CHECKING:
    from tidebook.runner.bound_job import BoundJob


class Identity:
    def __init__(self, bound: BoundJob) -> None:
        self._bound, self._job, self._context = bound, bound.job, bound.runtime.project.context

    @cached_property
    def fixed_key(self) -> dict[str, str]:
        """The part of every unit's key that the call decides."""
        bound, job = self._bound, self._job
        names = {name for name, parameter in job.params.items() if parameter.scope == "key"}
        # A column at its default stays out of the key, so that adding one leaves finished units as they are. And a
        # load that never mentions a column reads the same rows for each value, so more units would double them.
        for name, default in self._context.items():
            at_default = bound.text(name) == (default and default.render(bound.scope))
            if not at_default and (not job.to or name in bound.used):
                names.add(name)
        key = {name: text for name in names - job.for_each.keys() if (text := bound.text(name)) is not None}
        for name in filter(self._is_secret, key):
            raise Failure(f"Parameter `{name}` holds a secret, and the keys of units are stored in the clear.")
        if self.is_dated:
            key["business_date"] = _date_key(bound.scope.lookup("business_date"))
        return key

    @property
    def is_dated(self) -> bool:
        """With no window, each business date is a unit of its own if the job's result depends on it."""
        bound, job = self._bound, self._job
        return "business_date" in self.deciding and not (job.window or bound.options.recovering or job.lists_files)

    @cached_property
    def deciding(self) -> set[str]:
        """The names that the job uses, without those that only test a load's rows or label those of a watermark."""
        bound, job = self._bound, self._job
        if not job.to or job.calls_python:
            return bound.used
        names = set().union(*map(bound.used_by, (job.from_, job.to, job.each_row)))
        if not job.is_incremental:
            names |= names_used(job.derive.values(), bound.values)
        lookups = [query for name, query in job.lookup.items() if name in names]
        return names.union(*map(bound.used_by, lookups))

    @property
    def ignores_date(self) -> bool:
        """Whether the job uses the business date and is one unit all the same. Release 0.2 made one for each date."""
        return "business_date" in self._bound.used - self.deciding and not (self._job.window or self._job.lists_files)

    @cached_property
    def chosen_by_options(self) -> set[str]:
        date = () if self.ignores_date else ("business_date",)
        return {*self._job.params, *self._context, *date} - self._job.for_each.keys()

    def is_own(self, key: Key, *, any_date: bool = False) -> bool:
        """Whether a key is one of this call's, and not of a call with other parameters, context or date."""
        values, chosen = dict(key), self.chosen_by_options - ({"business_date"} if any_date else set())
        return all(values.get(name) == self.fixed_key.get(name) for name in chosen)

    @cached_property
    def session_version(self) -> str | None:
        return session_version(self._bound)

    def items(self) -> Iterator[Item]:
        """The keys that the config and the call give, before any file or row is looked at."""
        lists = self._job.for_each_values()
        options = self._bound.options
        for name in lists.keys() & {*options.invocation, *options.entry} & self._bound.values.keys():
            if (value := self._bound.text(name) or "") not in lists[name]:
                raise no_such_unit(self._job.name, name, value, lists[name])
            lists[name] = (value,)
        for values in product(*lists.values()):
            yield Item(make_key({**self.fixed_key, **dict(zip(lists, values, strict=True))}), {}, self.session_version)

    def time_of(self, key: Key, window: Window) -> Window:
        """The time that a unit is about. Without a window, that is its business date if it has one."""
        if window != ALWAYS or self.ignores_date or not (dated := dict(key).get("business_date")):
            return window
        moment, zone, dates = parse_time(dated), self._bound.zone, self._bound.options.batch_dates
        start = to_instant(moment, zone)
        day = Window(start, max(start + 1, end_instant(moment, zone)))
        return next(dates.windows(Window(start, start + 1)), day) if dates else day

    @cached_property
    def basis(self) -> Basis:
        bound, job = self._bound, self._job
        plain = (template for template in bound.templates if template not in bound.runtime.credentials)
        settings = {name for name, parameter in job.params.items() if parameter.scope == "setting"}
        settings |= bound.credentials - names_used(plain, bound.values)
        ignored = {*SYSTEM_PARAMETERS, *CONTROLS, *settings, *self.fixed_key, *job.variables()}
        optional = {path[0] for template in bound.templates for path in template.optional_names} - {"env"}
        names = (bound.used & (bound.values.keys() | optional)) - ignored
        layout = f"with {'a' if job.window else 'no'} window{f' as {job.to.layout}' if job.to else ''}"
        return Basis(layout, {name: self._stored(name) for name in sorted(names)})

    @property
    def basis_text(self) -> str:
        return str(self.basis._replace(zone=self._bound.sql_zone.key))

    def differs_from(self, basis: str) -> list[str]:
        """The parameters that had another value in an earlier basis."""
        passed = {name for name, candidates in self._bound.candidates.items() if candidates[0].layer == INVOCATION}
        return self.basis.differing(Basis.parse(basis), passed)

    def step_columns(self) -> dict[str, Any]:
        """The signature is equal for calls that do the same thing, which is what `--resume` goes by."""
        bound, options = self._bound, self._bound.options
        environment, date = bound.runtime.environment, str(bound.scope.lookup("business_date"))
        values = sorted(
            (name, explained["value"])
            for name, explained in explain(bound, bound.scope).items()
            if explained["from"] != SYSTEM and name not in (RESUME, PARTIAL, COMPUTE, "business_date")
        )
        what = (
            environment,
            self._job.name,
            date,
            values,
            options.within,
            options.batch_date,
            options.redo,
            options.position,
        )
        signature = hashlib.sha256(repr((what, self.session_version)).encode()).hexdigest()[:32]
        return {"environment": environment, "signature": signature, "business_date": date, "context": bound.context}

    def _stored(self, name: str) -> str | None:
        """A parameter's value, or its definition if the value differs from unit to unit."""
        bound = self._bound
        if (template := bound.values.get(name)) is None:
            return None
        depends_on = names_used([template], bound.values) - {"env"}
        if depends_on - bound.values.keys() or depends_on & {*SYSTEM_PARAMETERS, *self.fixed_key}:
            return bound.runtime.secrets.mask_whole(template.source)
        text = template.render(bound.scope)
        return fingerprint(text) if self._is_secret(name) else text

    def _is_secret(self, name: str) -> bool:
        values = self._bound.values
        chain = {name, *names_used([values[name]], values)}
        encrypted = any(values[link].ciphertexts for link in chain & values.keys())
        return encrypted or "env" in chain or not chain.isdisjoint(self._bound.credentials)


def no_such_unit(job: str, name: str, value: str, known: Iterable[str]) -> UsageError:
    return UsageError(f"Job `{job}` has no unit with {name}={value}.{suggest(value, known)[:300]}")


def _date_key(date: Value) -> str:
    """With its offset in the hour that clocks repeat."""
    assert isinstance(date, Time)
    moment = to_datetime(date.instant, date.zone)
    repeated = moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()
    return str(moment) if repeated else str(date).removesuffix(" 00:00:00")
