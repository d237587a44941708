"""`needs`: which units are stale, and which must wait.

Two units are related if their windows overlap and their keys agree on the names that both jobs have.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

from tidebook.errors import Failure
from tidebook.ledger.changes import Change
from tidebook.planning.history import Record
from tidebook.planning.plan import UNDONE, Planned, pending_ranges
from tidebook.planning.units import ALWAYS, Key, Window, make_key, merge_windows, overlaps_any
from tidebook.runner.bound_job import BoundJob

if TYPE_CHECKING:
    from tidebook.runner.planner import JobPlanner

T = TypeVar("T")


class _ByKey(Generic[T]):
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
        one, other = (_meaning(side, make_key(side.identity.fixed_key)) for side in (upstream, downstream))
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
            key: [Change(upstream.identity.time_of(key, w), at) for w, at in found] for key, found in recorded.items()
        }
        related = _ByKey(upstream, bound, placed)
        for key, series_id in changes.list_series_ids(runtime.environment, job.name).items():
            own_time = bound.identity.time_of(key, ALWAYS)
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


def blocked_by(upstream: JobPlanner, bound: BoundJob, planned: Sequence[Planned]) -> set[Planned]:
    """The planned units for which a related unit of the upstream job is not done."""
    timeline, as_of = upstream.rules.timeline, bound.runtime.as_of
    times = {one: bound.identity.time_of(one.unit.key, one.unit.window) for one in planned}
    times = {one: upstream.rules.within or ALWAYS if time == ALWAYS else time for one, time in times.items()}
    # What is asked for by date is needed whatever its age. Otherwise the upstream job's `start` bounds it.
    first = min(window.start for window in times.values()) if upstream.rules.within else timeline.due.start
    rules = replace(upstream.rules, within=Window(max(first, timeline.reach.start), ALWAYS.end), redo=False)
    undone = {
        series.key: [
            upstream.bound.identity.time_of(series.key, timeline.widen(want.stretch) or want.stretch)
            for want in pending_ranges(series, rules)
            if want.reason in UNDONE
        ]
        for series in upstream.series(upstream.histories_now())
        if not upstream.items[series.key].waits_for
    }
    related = _ByKey(upstream.bound, bound, undone)
    stretches = {key: merge_windows(related[key]) for key in {one.unit.key for one in planned}}
    # A unit that reaches into the future itself cannot wait for windows that have yet to close.
    closed = Window(ALWAYS.start, timeline.due.end)
    needed = {one: window if window.end <= as_of else window.clip(closed) for one, window in times.items()}
    return {one for one, window in needed.items() if window and overlaps_any(stretches[one.unit.key], window)}
