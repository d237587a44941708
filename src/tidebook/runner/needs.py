"""`needs`: which units are stale, and which must wait.

Two units are related if their windows overlap and their keys agree on the names that both jobs have.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

from tidebook.errors import Failure
from tidebook.ledger.changes import Change
from tidebook.planning.history import Record
from tidebook.planning.units import ALWAYS, Key, make_key
from tidebook.runner.bound_job import BoundJob

T = TypeVar("T")


class RelatedKeys(Generic[T]):
    """Values of an upstream job's keys, looked up by the keys of a job that needs it."""

    def __init__(self, upstream: BoundJob, downstream: BoundJob, values: Mapping[Key, Iterable[T]]) -> None:
        self._downstream = downstream
        self._values = [(_meaning(upstream, key), list(found)) for key, found in values.items()]
        self._indexes: dict[frozenset[str], dict[frozenset[str], dict[frozenset[tuple[str, str]], list[T]]]] = {}

    def __getitem__(self, key: Key) -> list[T]:
        meaning = _meaning(self._downstream, key)
        if (names := frozenset(meaning)) not in self._indexes:
            index = self._indexes[names] = defaultdict(lambda: defaultdict(list))
            for other, found in self._values:
                index[shared := names.intersection(other)][frozenset((name, other[name]) for name in shared)] += found
        return [
            value
            for shared, by_values in self._indexes[names].items()
            for value in by_values.get(frozenset((name, meaning[name]) for name in shared), ())
        ]


def _meaning(bound: BoundJob, key: Key) -> dict[str, str]:
    """What a key says its unit is about. A context column counts only if the job mentions it."""
    context = bound.runtime.project.context
    values = {name: default.render(bound.scope) for name, default in context.items() if default} | dict(key)
    ignored = {"file", "business_date", *(context.keys() - bound.used)}
    return {name: value for name, value in values.items() if name not in ignored}


def agree(upstream: BoundJob, downstream: BoundJob) -> bool:
    """Whether two calls are about the same context and key parameters, as far as both jobs have them."""
    with suppress(Failure):  # a value that cannot be had is reported when the call is checked
        one, other = (_meaning(side, make_key(side.unit_keys.fixed)) for side in (upstream, downstream))
        return all(one[name] == other[name] for name in one.keys() & other.keys())
    return True


def stale_units(bound: BoundJob) -> dict[Key, list[Record]]:
    runtime, job = bound.runtime, bound.job
    changes, stale = runtime.ledger.changes, defaultdict[Key, set[Record]](set)
    for need in job.needs:
        upstream = BoundJob(runtime, runtime.project.jobs[need], bound.options)
        since = int(runtime.ledger.notes(_freshness_owner(bound)).get(need) or 0)
        if not (recorded := changes.list_since(runtime.environment, need, since)):
            continue
        placed = {
            key: [Change(upstream.unit_keys.time_of(key, w), at) for w, at in found] for key, found in recorded.items()
        }
        related = RelatedKeys(upstream, bound, placed)
        for key, series_id in changes.list_series_ids(runtime.environment, job.name).items():
            own_time = bound.unit_keys.time_of(key, ALWAYS)
            found = [change for change in related[key] if change.window.overlaps(own_time)]
            stale[key] |= changes.find_stale_units(series_id, _latest(found))
    return {key: sorted(records) for key, records in stale.items() if records}


def _latest(changes: list[Change]) -> list[Change]:
    return [Change(*latest) for latest in dict(sorted(changes)).items()]


def note_freshness(bound: BoundJob) -> None:
    """If nothing is stale now, later plans need not look at older changes."""
    if not bound.job.needs:
        return
    ledger = bound.runtime.ledger
    horizon = ledger.changes.get_horizon(bound.runtime.environment, bound.job.name)
    if not stale_units(bound):
        for need in bound.job.needs:
            ledger.notes(_freshness_owner(bound)).set(need, str(horizon))


def _freshness_owner(bound: BoundJob) -> str:
    return f"fresh/{bound.runtime.environment}/{bound.job.name}"
