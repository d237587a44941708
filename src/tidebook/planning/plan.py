"""The plan: the units that should exist, minus those that the ledger has settled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, tzinfo
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from tidebook.errors import UsageError
from tidebook.planning.history import History, Record
from tidebook.planning.timeline import Timeline
from tidebook.planning.units import ALWAYS, Key, Unit, Window, gaps, overlaps_any
from tidebook.times import Duration, Instant, shift

MAX_UNITS = 5_000_000


class Reason(StrEnum):
    NEW = "new"
    FAILED = "failed"
    RUNNING = "running"
    IN_GRACE = "in grace"
    OPEN = "open"
    STALE = "stale"
    EVERY_RUN = "every run"
    ASKED = "asked for"
    LEFT_OVER = "left over"


UNDONE = (Reason.NEW, Reason.FAILED, Reason.RUNNING, Reason.STALE, Reason.LEFT_OVER)


class Planned(NamedTuple):
    unit: Unit
    reason: Reason


class PendingRange(NamedTuple):
    """A stretch of time whose windows are to be done."""

    stretch: Window
    reason: Reason
    failures: int = 0
    last_done: Instant = 0


class Series(NamedTuple):
    """One key of a job."""

    key: Key
    history: History
    version: str | None = None


@dataclass(frozen=True, kw_only=True)
class Rules:
    timeline: Timeline
    now: Instant
    zone: tzinfo = UTC
    grace: Duration = Duration()
    cooldown: Duration = Duration()
    every_run: bool = False
    """A unit is never settled, as with a job that has no window."""
    within: Window | None = None
    """Plan this stretch and nothing else."""
    redo: bool = False
    """Plan it whatever the ledger says."""


def plan(job: str, series: Iterable[Series], rules: Rules, max_units: int | None = None) -> list[Planned]:
    """The units to do, oldest first."""
    wanted = []
    for one in series:
        found = pending_ranges(one, rules)
        # A gap begins with the units that failed in it, which may have to wait their turn.
        wanted += [(one.key, want, max_units + len(found) if max_units else MAX_UNITS + 1) for want in found]
    if sum(min(rules.timeline.count(want.stretch), most) for _, want, most in wanted) > MAX_UNITS:
        raise UsageError(
            f"Job `{job}` has over {MAX_UNITS:,} units to do, which is the limit for one run. "
            "Check `window.start` and `window.every`, or set `max_units`."
        )
    chosen: dict[Unit, PendingRange] = {}
    for key, want, most in wanted:
        for window in islice(rules.timeline.windows(want.stretch), most):
            chosen.setdefault(Unit(job, key, window), want)
    units = sorted(chosen, key=lambda unit: unit.window)
    if max_units:
        # Units that keep failing go last, and those that have been done take turns, so that none is starved.
        units.sort(key=lambda unit: (chosen[unit].failures > 1, chosen[unit].last_done, unit.window))
        units = sorted(units[:max_units], key=lambda unit: unit.window)
    return [Planned(unit, chosen[unit].reason) for unit in units]


def pending_ranges(series: Series, rules: Rules) -> list[PendingRange]:
    """What one key still needs. Where two stretches overlap, the first gives the reason."""
    if rules.within is None:
        focus, limit = rules.timeline.due, Window(rules.timeline.reach.start, rules.timeline.due.end)
    elif asked := rules.timeline.widen(rules.within):
        focus = limit = asked
    else:
        return []
    unsplit = rules.timeline.unsplit_from
    whole = ALWAYS.end if unsplit is None else unsplit
    found = _asked(series.history, focus, whole) if rules.redo else _unsettled(series, rules, focus, whole)
    if (skipped := series.history.skipped) and not rules.redo:
        found = (want._replace(stretch=rest) for want in found for rest in gaps(want.stretch, skipped))
    # Windows of `every: none` have no grid to be found on again, so they keep the edges that they were done with.
    return [
        want._replace(stretch=want.stretch if want.stretch.start >= whole else part)
        for want in found
        if (part := want.stretch.clip(limit))
    ]


def _asked(history: History, focus: Window, unsplit_from: Instant) -> Iterator[PendingRange]:
    if on_grid := focus.clip(Window(ALWAYS.start, unsplit_from)):
        yield PendingRange(on_grid, Reason.ASKED)
    done = [record.window for record in history.records if record.as_of is not None]
    # With `every: none` a backfill stops at the watermark, which it must not move.
    watermark = max((span.window.end for span in history.spans), default=focus.end)
    if rest := focus.clip(Window(unsplit_from, watermark)):
        yield from (
            PendingRange(window, Reason.ASKED) for window in (*done, *gaps(rest, done)) if window.overlaps(rest)
        )


def _unsettled(series: Series, rules: Rules, focus: Window, unsplit_from: Instant) -> Iterator[PendingRange]:
    spans, records, stale, skipped, left_over = series.history
    unsplit = Window(unsplit_from, ALWAYS.end)
    resting = {record.window for record in records if record.state == "done" and _cooling(record.as_of, rules)}
    unfinished = [record for record in records if record.state != "done"]
    for record in unfinished:
        if record.as_of is not None or record.window.start < unsplit_from:
            yield PendingRange(record.window, Reason(record.state), record.failures)

    covered = [span.window for span in spans]
    if rules.within is None and rules.timeline.unsplit_from is not None:
        # A relative `start` says only where the very first window begins.
        left_off = [
            *(window.end for window in covered[-1:] or skipped[:1]),
            *(record.window.start for record in unfinished),
        ]
        focus = Window(max(min([focus.start, *left_off]), rules.timeline.reach.start), focus.end)
    for gap in gaps(focus, covered):
        if not unsplit.contains(gap):
            yield PendingRange(gap, Reason.NEW)
        elif tried := next((record for record in unfinished if record.window.overlaps(gap)), None):
            yield PendingRange(gap, Reason(tried.state), tried.failures)
        elif not (covered and _cooling(covered[-1].end, rules)):
            yield PendingRange(gap, Reason.NEW)

    redone = [record.window for record in stale if not _cooling(record.as_of, rules)]
    redone += [span.window for span in spans if span.version != series.version and span.window not in resting]
    yield from (PendingRange(window, Reason.STALE) for window in redone)
    for window in (one.window for one in left_over):
        # With `every: none`, what has never been done is a gap, which has other edges by now.
        if window.start < unsplit_from or overlaps_any(covered, window):
            yield PendingRange(window, Reason.LEFT_OVER)
    for record in records:
        if record.state == "done" and record.window not in resting and (reason := _why_again(record, rules)):
            yield PendingRange(record.window, reason, last_done=record.as_of or 0)


def _cooling(as_of: Instant | None, rules: Rules) -> bool:
    return bool(rules.cooldown) and as_of is not None and rules.now < shift(as_of, rules.cooldown, rules.zone)


def _why_again(record: Record, rules: Rules) -> Reason | None:
    as_of, end = record.as_of or 0, record.window.end
    if record.window == ALWAYS:
        return Reason.EVERY_RUN if rules.every_run else None
    if as_of < end:
        return Reason.OPEN
    return Reason.IN_GRACE if as_of < shift(end, rules.grace, rules.zone) else None
