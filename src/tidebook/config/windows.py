"""The `window` section of a job or batch."""

from collections.abc import Iterator
from datetime import UTC, date
from itertools import pairwise
from typing import Annotated, TypeAlias

from tidebook.config.model import Complaint, Model, Parsed
from tidebook.config.scalars import Period, Zone
from tidebook.errors import suggest
from tidebook.times import HOUR, SECOND, Duration, end_instant, parse_time, to_instant

UNSPLIT = Duration()
"""`every: none`: one window from the watermark to now."""

STEPS = {
    "hour": Duration(micros=HOUR),
    "day": Duration(days=1),
    "week": Duration(days=7),
    "month": Duration(months=1),
    "year": Duration(months=12),
    "none": UNSPLIT,
}


def _parse_step(text: str) -> Duration:
    if text.lower() in STEPS:
        return STEPS[text.lower()]
    if text[:1].isalpha() and text[0] not in "Pp":
        hint = suggest(text.replace("daily", "day"), STEPS)
        raise ValueError(f"`{text}` is not a window length.{hint} An ISO 8601 duration such as PT15M also works.")
    if (step := Duration.parse(text)).average_micros < SECOND:
        raise ValueError("A window must be at least one second long.")
    return step


def _parse_edge(text: str) -> date | Duration:
    return Duration.parse(text) if text[:1] in "Pp" else parse_time(text)


Every: TypeAlias = Annotated[Duration, Parsed(_parse_step)]
Edge: TypeAlias = Annotated[date | Duration, Parsed(_parse_edge)]


class _TimeRange(Model):
    """The keys that a window and each of its ranges have in common."""

    start: Annotated[Edge | None, "Where windows start: a date, a time, or a duration before now such as P30D."] = None
    end: Annotated[Edge | None, "Where windows end, written like `start`. A date is inclusive. Default: now."] = None
    timezone: Annotated[Zone | None, "Overrides the project's time zone."] = None
    open: Annotated[bool, "Also run the unfinished last window, and again until it closes."] = False
    grace: Annotated[Period, "Re-run a window until it has been loaded this long after its end."] = Duration()

    def complaints(self) -> Iterator[Complaint]:
        start, end, zone = self.start, self.end, self.timezone or UTC
        fixed = isinstance(start, date) and isinstance(end, date) and end_instant(end, zone) <= to_instant(start, zone)
        if fixed or (
            isinstance(start, Duration) and isinstance(end, Duration) and end.average_micros >= start.average_micros
        ):
            yield "end", "`end` is not after `start`, so there is no window. Swap them, or move one."


class Range(_TimeRange):
    """A period of time that is split into windows of one length."""

    every: Annotated[Every, "The window length: hour, day, week, month, year, an ISO 8601 duration, or none."] = STEPS[
        "day"
    ]


class Windowing(_TimeRange):
    """How a job or batch splits time into windows."""

    SHORT = "every"

    every: Annotated[
        Every | tuple[Range, ...],
        "The window length: hour, day, week, month, year, an ISO 8601 duration, none, or a list of ranges.",
    ] = STEPS["day"]
    freeze: Annotated[
        Period | None, "A window that ended longer ago than this is redone only by `backfill` or `--full`."
    ] = None

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The ranges in time order, with the outer `start` and `end` filled in."""
        if isinstance(self.every, Duration):
            return (Range(**vars(self)),)
        ranges = list(self.every)
        ranges[0] = ranges[0].replace(start=ranges[0].start if self.start is None else self.start)
        ranges[-1] = ranges[-1].replace(end=ranges[-1].end if self.end is None else self.end)
        return tuple(ranges)

    @property
    def is_open(self) -> bool:
        return self.open or self.ranges[-1].open

    @property
    def longest_grace(self) -> Duration:
        return max((part.grace for part in (self, *self.ranges)), key=lambda grace: grace.average_micros)

    def complaints(self) -> Iterator[Complaint]:
        yield from super().complaints()
        if self.every == () or self.ranges[0].start is None:
            yield "", "`window` needs `start`: a date such as 2026-01-01, or a duration before now such as P30D."
            return
        for before, after in pairwise(self.ranges):
            if before.end is None and after.start is None:
                yield (
                    "every",
                    "Two ranges have no boundary between them. Give the first an `end` or the second a `start`.",
                )
            elif isinstance(before.end, date) and isinstance(after.start, date):
                zone = self.timezone or UTC
                if end_instant(before.end, before.timezone or zone) != to_instant(after.start, after.timezone or zone):
                    yield (
                        "every",
                        f"A range ends with {before.end} but the next starts at {after.start}. Leave one out.",
                    )
            if before.every == UNSPLIT:
                yield "every", "Only the last range can have `every: none`."
