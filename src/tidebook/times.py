"""Instants and durations.

An instant is an integer, because `datetime` compares two times of one zone by their wall clocks, which makes the two
02:30s of an autumn night equal.
"""

import re
import time
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple, Self, TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from tidebook.errors import suggest

Instant: TypeAlias = int
"""Microseconds since 1970-01-01T00:00:00Z."""

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DURATION = re.compile(
    r"P(?=.)(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)W)?(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?",
    re.ASCII | re.IGNORECASE,
)
_SHORT_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw]?)[a-z]*", re.IGNORECASE)
_YEARS = range(1000, 9000)
_MAX_DURATION = 900 * 366 * DAY


class Duration(NamedTuple):
    """An ISO 8601 duration. Months and days follow the calendar, so `P1D` is 23 hours when clocks go forward."""

    months: int = 0
    days: int = 0
    micros: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _DURATION.fullmatch(text)
        if not match:
            raise ValueError(f"`{text}` is not an ISO 8601 duration. {_duration_hint(text)}")
        years, months, weeks, days, hours, minutes = (int(part or 0) for part in match.groups()[:6])
        micros = (hours * 60 + minutes) * 60 * SECOND + round(float(match[7] or 0) * SECOND)
        duration = cls(years * 12 + months, weeks * 7 + days, micros)
        if duration.average_micros > _MAX_DURATION:
            raise ValueError(f"`{text}` is longer than the limit of 900 years.")
        return duration

    @property
    def average_micros(self) -> int:
        """The average length in microseconds."""
        return round(self.months * 30.436875 * DAY) + self.days * DAY + self.micros

    @property
    def seconds(self) -> float:
        return self.average_micros / SECOND

    def __bool__(self) -> bool:
        return any(self)

    def __str__(self) -> str:
        hours, rest = divmod(self.micros, HOUR)
        minutes, micros = divmod(rest, 60 * SECOND)
        calendar = "".join(f"{n}{unit}" for n, unit in ((self.months, "M"), (self.days, "D")) if n)
        clock = "".join(f"{n:g}{unit}" for n, unit in ((hours, "H"), (minutes, "M"), (micros / SECOND, "S")) if n)
        return f"P{calendar}T{clock}".removesuffix("T") if self else "PT0S"


def _duration_hint(text: str) -> str:
    if short := _SHORT_DURATION.fullmatch(text):
        unit = short[2].upper() or "S"
        return f"Did you mean `P{'' if unit in 'DW' or 'mo' in text else 'T'}{short[1]}{unit}`?"
    return "Write one such as PT30S, PT5M, PT1H, P3D or P1M."


def now() -> Instant:
    return time.time_ns() // 1000


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggest(name, available_timezones())
        raise ValueError(
            f"`{name}` is not a time zone.{hint if 'mean' in hint else ' Name one such as UTC or Europe/Berlin.'}"
        ) from None


def parse_time(text: str) -> date | datetime:
    """Parse an ISO 8601 date, or a time with or without an offset."""
    try:
        value = date.fromisoformat(text) if len(text) <= len("2026-01-31") else datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"`{text}` is not a date or time. Write 2026-01-31 or 2026-01-31T06:00:00Z.") from None
    if value.year not in _YEARS:
        raise ValueError(f"`{text}` is outside the years {_YEARS[0]} to {_YEARS[-1]}.")
    return value


def to_instant(value: date | datetime, zone: tzinfo) -> Instant:
    """Convert a date or time to an instant. A date means midnight, and one with no offset is in `zone`."""
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=zone)) - _EPOCH) // _MICROSECOND


def end_instant(value: date | datetime, zone: tzinfo) -> Instant:
    """Convert the end of a range to an exclusive instant. A date includes its whole day."""
    return to_instant(value if isinstance(value, datetime) else value + timedelta(days=1), zone)


def to_datetime(instant: Instant, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + instant * _MICROSECOND).astimezone(zone)


def iso(instant: Instant, zone: tzinfo = UTC) -> str:
    """Format an instant as `2018-01-01T00:00:00Z`, or with the zone's offset."""
    return to_datetime(instant, zone).isoformat().replace("+00:00", "Z")


def add_calendar(wall: datetime, duration: Duration, times: int = 1) -> datetime:
    """Move a wall-clock time by the months and days of a duration. The 31st becomes a shorter month's last day."""
    year, month = divmod(wall.year * 12 + wall.month - 1 + duration.months * times, 12)
    moved = wall.replace(year=year, month=month + 1, day=min(wall.day, monthrange(year, month + 1)[1]))
    return moved + timedelta(days=duration.days * times)


def shift(instant: Instant, duration: Duration, zone: tzinfo, times: int = 1) -> Instant:
    """Add a duration `times` times: its months and days by the calendar of `zone`, the rest exactly."""
    if duration.months or duration.days:
        instant = to_instant(add_calendar(to_datetime(instant, zone), duration, times), zone)
    return instant + duration.micros * times
