"""Works out which ranges of a job's timeline are failed, running, missing, stale, in grace or skipped."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Literal, TypeAlias

from tidebook.planning.plan import Reason, Series, pending_ranges
from tidebook.planning.timeline import Timeline
from tidebook.planning.units import ALWAYS, Key, Window, gaps, merge_windows, overlaps_any
from tidebook.runner.planner import JobPlanner
from tidebook.times import DAY

State: TypeAlias = Literal["failed", "running", "missing", "stale", "in grace", "skipped", "done"]

_STRIP_CELLS = 60
WORST_FIRST: tuple[State, ...] = ("failed", "running", "missing", "stale", "in grace", "skipped")
_STATES: dict[Reason, State] = {
    Reason.FAILED: "failed",
    Reason.RUNNING: "running",
    Reason.NEW: "missing",
    Reason.STALE: "stale",
    Reason.LEFT_OVER: "stale",
    Reason.IN_GRACE: "in grace",
    Reason.OPEN: "in grace",
}

Stretches: TypeAlias = dict[State, list[Window]]
"""The ranges in each state other than done."""
Coverage: TypeAlias = dict[Key, Stretches]
"""The ranges of each key. Those of one key do not overlap."""


def compute_coverage(planner: JobPlanner, series: list[Series]) -> tuple[Window, Coverage]:
    """Return the range that a status covers, and the states within it for each key.

    The range starts at the earliest recorded window, so that gaps before a relative `start` stay visible.
    """
    timeline = planner.rules.timeline
    starts = [span.window.start for one in series for span in one.history.spans[:1]]
    starts += [record.window.start for one in series for record in one.history.records[:1]]
    starts += [window.start for one in series for window in one.history.skipped[:1]]
    starts += [span.window.start for one in series for span in one.history.left_over[:1]]
    failed_ends = [r.window.end for one in series for r in one.history.records if r.state != "done"]
    seen = Window(min([timeline.due.start, *starts]), max([timeline.due.end, *failed_ends]))
    extent = timeline.widen(seen) or Window(timeline.due.start, timeline.due.start)
    rules = replace(planner.rules, within=extent)
    coverage: Coverage = {}
    for one in series:
        wanted: Stretches = defaultdict(list)
        wanted["skipped"] += one.history.skipped
        for want in pending_ranges(one, rules):
            if want.reason == Reason.NEW and _has_just_passed(want.period, one, timeline):
                continue
            if want.reason in _STATES and (whole := timeline.widen(want.period)):
                wanted[_STATES[want.reason]].append(whole)
        taken: list[Window] = []
        coverage[one.key] = {}
        for state in WORST_FIRST:
            coverage[one.key][state] = gaps(extent, [*gaps(extent, wanted[state]), *taken]) if wanted[state] else []
            taken += coverage[one.key][state]
    return extent, coverage


def _has_just_passed(stretch: Window, series: Series, timeline: Timeline) -> bool:
    """Whether this is only the time since the last run of an `every: none` job, which is no gap for a day."""
    piece = timeline.pieces[-1]
    return (
        piece.grid is None
        and any(span.window.end == stretch.start >= piece.extent.start for span in series.history.spans[-1:])
        and stretch.end < piece.extent.end
        and stretch.end - stretch.start <= DAY
    )


def worst_state(states: Iterable[State]) -> State:
    present = set(states)
    return next((state for state in WORST_FIRST if state in present), "done")


def merge_keys(coverage: Coverage) -> Stretches:
    """Combine the ranges of all keys, state by state."""
    return {
        state: merge_windows(one for stretches in coverage.values() for one in stretches[state])
        for state in WORST_FIRST
    }


def state_in(stretches: Stretches, window: Window) -> State:
    """Return the worst state within a window."""
    return worst_state(state for state, windows in stretches.items() if overlaps_any(windows, window))


def coverage_strip(timeline: Timeline, extent: Window, coverage: Coverage) -> list[State]:
    """Summarise coverage as a row of cells: one for each window, or for each key if the job has no windows.

    If there are too many, a cell covers several and shows their worst state.
    """
    if extent == ALWAYS:
        states = [state_in(coverage[key], ALWAYS) for key in sorted(coverage)]
        return [worst_state(states[first:last]) for first, last in _cells(0, len(states))]
    if timeline.count(extent) <= _STRIP_CELLS and timeline.unsplit_from is None:
        cells = list(timeline.windows(extent))
    else:
        cells = [Window(*edges) for edges in _cells(*extent)]
    stretches = merge_keys(coverage)
    return [state_in(stretches, cell) for cell in cells]


def _cells(start: int, end: int) -> list[tuple[int, int]]:
    edges = (start + (end - start) * n // _STRIP_CELLS for n in range(_STRIP_CELLS + 1))
    return [(first, last) for first, last in pairwise(edges) if first < last]
