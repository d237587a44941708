"""The calendar of a job's page: the state of each day and key, and the trend of rows and durations."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby

from tidebook.errors import NotFound
from tidebook.invocation.arguments import parse_when
from tidebook.ledger.reports import TrendPoint
from tidebook.planning.units import ALWAYS, Window, key_text, parse_key
from tidebook.reports.coverage import WORST_FIRST, Coverage, State, coverage_strip, merge_keys, state_in
from tidebook.reports.status import JobStatus
from tidebook.runner.bound_job import BoundJob
from tidebook.times import SECOND, Duration, add_calendar, end_instant, iso, to_datetime, to_instant

_KEYS_PER_PAGE = 20
_MONTHS = 4
_MAX_POINTS = 90
_MAX_UNITS_SUMMED = 10_000


@dataclass(frozen=True)
class Day:
    """One day of the calendar."""

    date: str
    state: State | None
    """The worst of the units that touch it. None if no unit does."""


@dataclass(frozen=True)
class Month:
    """One month of the calendar."""

    label: str
    first_weekday: int
    """0 for Monday."""
    days: list[Day]


@dataclass(frozen=True)
class KeyCoverage:
    """The worst state of one key, and its coverage strip over the months shown."""

    key: str
    values: dict[str, str]
    state: State
    strip: list[State]


@dataclass(frozen=True)
class Measure:
    """One point of a job's trend."""

    at: str
    """The start of a window, or of a run if the job has no windows of one length."""
    rows: int | None
    seconds: float | None


@dataclass(frozen=True)
class Calendar:
    """A few months of a job, with its keys and its trend."""

    months: list[Month]
    earlier: str | None
    """Pass this as `until` to get the months before these."""
    later: str | None
    key: dict[str, str] | None
    keys: list[KeyCoverage]
    """One page of them, worst first."""
    key_count: int
    next_keys: int | None
    """Pass this as `keys_from` to get the next page."""
    trend: list[Measure]


def build_calendar(bound: BoundJob, status: JobStatus, until: str | None, key: str | None, keys_from: int) -> Calendar:
    """Build the calendar of the months up to `until`, for one key or for all."""
    coverage, extent, zone = status.coverage, status.extent, bound.zone
    if key is not None and parse_key(key) not in coverage:
        raise NotFound(f"Job `{status.name}` has no key `{key}`.")
    chosen = coverage if key is None else {parse_key(key): coverage[parse_key(key)]}
    months, earlier, later, shown = [], None, None, extent
    if extent != ALWAYS and extent.start < extent.end:
        oldest, newest = (to_datetime(edge, zone).date().replace(day=1) for edge in (extent.start, extent.end - 1))
        asked = parse_when(until, "until") if until else newest
        last = min(newest, max(oldest, date(asked.year, asked.month, 1)))
        first, after = max(oldest, _add_months(last, 1 - _MONTHS)), _add_months(last, 1)
        earlier = str(_add_months(first, -1)) if first > oldest else None
        later = str(_add_months(last, _MONTHS)) if last < newest else None
        months = _months(bound, extent, chosen, first, after)
        shown = Window(to_instant(first, zone), to_instant(after, zone)).clip(extent) or extent
    states = {one: state_in(stretches, ALWAYS) for one, stretches in coverage.items() if one}
    ranked = sorted(states, key=lambda one: ((*WORST_FIRST, "done").index(states[one]), one))
    keys = [
        KeyCoverage(key_text(one), dict(one), states[one], coverage_strip(bound.timeline, shown, {one: coverage[one]}))
        for one in ranked[keys_from : keys_from + _KEYS_PER_PAGE]
    ]
    trend = [
        Measure(iso(at, zone), rows, None if micros is None else micros / SECOND)
        for at, rows, micros in _trend(bound, shown, key, len(chosen))
    ]
    next_keys = keys_from + _KEYS_PER_PAGE if len(ranked) > keys_from + _KEYS_PER_PAGE else None
    values = None if key is None else dict(parse_key(key))
    return Calendar(months, earlier, later, values, keys, len(ranked), next_keys, trend)


def _add_months(month: date, count: int) -> date:
    return add_calendar(datetime(month.year, month.month, 1), Duration(months=1), count).date()


def _months(bound: BoundJob, extent: Window, coverage: Coverage, first: date, after: date) -> list[Month]:
    stretches = merge_keys(coverage)

    def state_of(day: date) -> State | None:
        window = Window(to_instant(day, bound.zone), end_instant(day, bound.zone))
        return state_in(stretches, window) if window.overlaps(extent) else None

    days = (first + timedelta(days=n) for n in range((after - first).days))
    return [
        Month(f"{month:%B %Y}", month.weekday(), [Day(str(day), state_of(day)) for day in its_days])
        for month, its_days in groupby(days, key=lambda day: day.replace(day=1))
    ]


def _trend(bound: BoundJob, shown: Window, key: str | None, keys: int) -> list[TrendPoint]:
    reports, environment, name = bound.runtime.ledger.reports, bound.runtime.environment, bound.job.name
    if (grid := bound.timeline.pieces[-1].grid) is None:
        return reports.get_trend_by_run(environment, name, _MAX_POINTS)
    points = max(2, min(_MAX_POINTS, _MAX_UNITS_SUMMED // max(keys, 1)))
    return reports.get_trend_by_window(
        environment, name, key, Window(shown.end - points * grid.step.average_micros, shown.end)
    )
