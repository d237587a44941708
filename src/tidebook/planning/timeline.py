"""Cutting time into a job's windows, with no gap and no overlap in any time zone."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from tidebook.config.windows import STEPS, UNSPLIT, Edge, Range, Windowing
from tidebook.planning.units import ALWAYS, Window
from tidebook.times import SECOND, Duration, Instant, add_calendar, end_instant, shift, to_datetime, to_instant

_MONDAY_THE_FIRST = date(2024, 1, 1)
"""Where windows are counted from when `start` is relative, so that weeks, months and years begin as usual."""


class Grid:
    """An endless sequence of windows of one length, numbered from an anchor date."""

    def __init__(self, anchor: date, step: Duration, zone: tzinfo) -> None:
        self.step, self.zone = step, zone
        self._origin = to_instant(anchor, zone)
        if not isinstance(anchor, datetime):
            anchor = datetime(anchor.year, anchor.month, anchor.day)
        self._wall = anchor.astimezone(zone).replace(tzinfo=None) if anchor.tzinfo else anchor

    def edge(self, n: int) -> Instant:
        """The start of window number `n`."""
        # Counted from the anchor and not from the edge before, so that 31 January leads to 31 March.
        on_calendar = n and (self.step.months or self.step.days)
        base = to_instant(add_calendar(self._wall, self.step, n).replace(fold=0), self.zone) if on_calendar else None
        return (self._origin if base is None else base) + n * self.step.micros

    def index(self, instant: Instant) -> int:
        """The number of the window that holds this instant."""
        n = (instant - self._origin) // self.step.average_micros
        while self.edge(n) > instant:
            n -= 1
        while self.edge(n + 1) <= instant:
            n += 1
        return n

    def window_at(self, instant: Instant) -> Window:
        n = self.index(instant)
        return Window(self.edge(n), self.edge(n + 1))


class Piece(NamedTuple):
    """A part of a timeline with one window length. A job whose `every` changes over time has several."""

    extent: Window
    grid: Grid | None
    """None for `every: none`, whose windows are as long as whatever is asked for."""


@dataclass(frozen=True)
class Timeline:
    """A job's windows, as seen at one moment."""

    pieces: tuple[Piece, ...]
    due: Window
    """The windows that should exist by now."""
    available: Window
    """The windows that can be asked for. They include the unfinished one, and those before a relative `start`."""

    @property
    def unsplit_from(self) -> Instant | None:
        """Where `every: none` begins, if the job has it."""
        return None if self.pieces[-1].grid else self.pieces[-1].extent.start

    def windows(self, period: Window) -> Iterator[Window]:
        """The whole windows that overlap a period."""
        for (extent, grid), part in self._parts(period):
            if grid is None:
                yield part
                continue
            n = grid.index(part.start)
            start = grid.edge(n)
            while start < part.end:
                n += 1
                # A day that a zone skips, as Samoa did in 2011, has no window.
                if window := Window(start, start := grid.edge(n)).clip(extent):
                    yield window

    def count(self, period: Window) -> int:
        """The number of windows that overlap a period, computed without listing them."""
        return sum(
            grid.index(part.end - 1) - grid.index(part.start) + 1 if grid else 1
            for (_, grid), part in self._parts(period)
        )

    def floor(self, instant: Instant) -> Instant:
        """The start of the window that holds an instant, or the instant itself if none does."""
        return next(self.windows(Window(instant, instant + 1)), Window(instant, instant)).start

    def widen(self, period: Window) -> Window | None:
        """A period extended to whole windows, or None if it overlaps no available window."""
        if not (part := period.clip(self.available)):
            return None
        return Window(self.floor(part.start), next(self.windows(Window(part.end - 1, part.end))).end)

    def _parts(self, period: Window) -> Iterator[tuple[Piece, Window]]:
        return ((piece, part) for piece in self.pieces if (part := period.clip(piece.extent)))


UNWINDOWED = Timeline((Piece(ALWAYS, None),), ALWAYS, ALWAYS)


def timeline(windowing: Windowing | None, project_zone: tzinfo, now: Instant) -> Timeline:
    """Build a job's timeline from its `window` section, as of `now`."""
    if windowing is None:
        return UNWINDOWED
    ranges = windowing.ranges
    zones = [part.timezone or windowing.timezone or project_zone for part in ranges]
    first = ranges[0].start
    anchor = first if isinstance(first, date) else _MONDAY_THE_FIRST
    lower = to_instant(first, zones[0]) if isinstance(first, date) else ALWAYS.start
    start = _resolve_edge(anchor if first is None else first, _grid(anchor, ranges[0], zones[0]), now)
    pieces = []
    for part, zone, following in zip(ranges, zones, (*ranges[1:], None), strict=True):
        grid = _grid(anchor, part, zone)
        if isinstance(part.end, date):
            upper = end_instant(part.end, zone)
        elif following is None:
            upper = ALWAYS.end
        else:
            upper = _resolve_edge(part.end if part.end is not None else following.start or Duration(), grid, now)
        if following and isinstance(following.start if part.end is None else part.end, date):
            anchor = following.start if isinstance(following.start, date) else to_datetime(upper, zone)
        pieces.append(Piece(Window(lower, lower := max(lower, upper)), None if part.every == UNSPLIT else grid))
    available_end = _last_window_end(pieces, now, unfinished=True)
    if isinstance(lag := ranges[-1].end, Duration):
        due_end = _last_window_end(pieces, shift(now, lag, zones[-1], -1), unfinished=windowing.is_open and not lag)
    else:
        due_end = _last_window_end(pieces, now, unfinished=windowing.is_open)
    return Timeline(tuple(pieces), Window(start, max(start, due_end)), Window(pieces[0].extent.start, available_end))


def _grid(anchor: date, part: Range, zone: tzinfo) -> Grid:
    return Grid(anchor, part.every or STEPS["day"], zone)


def _resolve_edge(edge: Edge, grid: Grid, now: Instant) -> Instant:
    """The instant that a `start` or `end` means. A duration is counted back from now, to the start of a window."""
    if isinstance(edge, Duration):
        return grid.window_at(shift(now, edge, grid.zone, -1)).start
    return to_instant(edge, grid.zone)


def _last_window_end(pieces: list[Piece], moment: Instant, unfinished: bool) -> Instant:
    """The end of the last window that has closed by `moment`, or with `unfinished`, of the one that contains it."""
    for extent, grid in pieces:
        if moment < extent.start:
            return extent.start
        if moment < extent.end:
            if grid is None:
                return max(extent.start, moment - moment % SECOND)
            window = grid.window_at(moment)
            return min(window.end, extent.end) if unfinished else max(window.start, extent.start)
    return pieces[-1].extent.end
