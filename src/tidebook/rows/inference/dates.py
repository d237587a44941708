"""Recognizes and parses dates and timestamps in text."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tidebook.config.date_formats import MONTH_NAME, WEEKDAY, ZONE, date_expression
from tidebook.rows.arrays import among, any_of, map_distinct, number, only, present, text
from tidebook.rows.inference.patterns import SPACES, patterns_of

Regexes = tuple[str, ...]
"""Regular expressions that match digit patterns, with a named group for each field."""

_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4})"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
_ANY_ZONE = rf"(?:{ZONE}|(?P<abbreviation>(?-i:[A-Z]{{1,4}}T|MSK|MES?Z)))"
_TIME = rf"(?:(?:[T:]|,? +(?:at )?){_CLOCK}[{SPACES}]?(?P<half>[AP]M)? ?{_ANY_ZONE}?)?"
_MARK = r"(?P<mark>[-/.])"
_SHORT_YEAR = r"(?P<year>\d{4}|\d\d)"
# 1.2.24 is far more often a version than a date.
_NOT_A_VERSION = r"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)"

ISO: Regexes = (
    rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)(?:[T ](?P<hour>\d\d):(?P<minute>\d\d)"
    rf"(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{{1,9}}))?)?(?:(?=[Z+-]){ZONE})?)?",
)
UNAMBIGUOUS: Regexes = (
    rf"{_YEAR}{_MARK}{_MONTH}(?P=mark){_DAY}{_TIME}",
    rf"(?:{WEEKDAY},? )?{_DAY}(?:st|nd|rd|th|\.)?[-/ ]?{MONTH_NAME}[.,]?[-/ ]?{_SHORT_YEAR}{_TIME}",
    rf"(?:{WEEKDAY},? )?{MONTH_NAME}\.?[-/ ]{_DAY}(?:st|nd|rd|th)?,?[-/ ]{_YEAR}{_TIME}",
    rf"(?:{WEEKDAY} )?{MONTH_NAME} +{_DAY} {_CLOCK}(?: {_ANY_ZONE})? {_YEAR}",
)
ORDERS: Mapping[str, Regexes] = {
    "day": (rf"{_NOT_A_VERSION}{_DAY}{_MARK}{_MONTH}(?P=mark){_SHORT_YEAR}{_TIME}",),
    "month": (rf"{_NOT_A_VERSION}{_MONTH}{_MARK}{_DAY}(?P=mark){_SHORT_YEAR}{_TIME}",),
    "year": (rf"{_NOT_A_VERSION}(?P<year>\d\d){_MARK}{_MONTH}(?P=mark){_DAY}{_TIME}",),
}
"""The all-digit formats, whose field order is ambiguous, by the field that comes first."""

BASE_YEAR = 1969
"""The earliest year that two digits mean by default, as in POSIX."""

_MONTHS = "janfebmaraprmayjunjulaugsepoctnovdec"
_SECONDS_A_DAY = 86_400
_NANOSECOND_YEARS = range(1678, 2262)
_LAST_NANOSECOND = 2**63 // 10**9 - 1


def regexes_for(date_formats: Iterable[str]) -> Regexes:
    """Translate `date_format` values. A format with no time of day also matches dates that have one."""
    return tuple(
        one if "<hour>" in one or "<zone>" in one else one + _TIME for one in map(date_expression, date_formats)
    )


@lru_cache(maxsize=4096)
def date_format_of(pattern: str, order: str) -> str:
    """Return the `date_format` that reads this pattern, whose date ends with the year or is all digits."""
    match = match_date(pattern, (*UNAMBIGUOUS, *ORDERS[order]))
    assert match
    letters = {"day": "dd", "month": "MM", "year": "y" * len(match["year"])}
    fields = sorted(letters.keys() & match.re.groupindex.keys(), key=match.start)
    numbers = (letters[field] for field in fields)

    def format_field(piece: re.Match[str]) -> str:
        if piece[0].isdigit():
            return next(numbers)
        names = (("MMM", MONTH_NAME), ("EEE", WEEKDAY))
        return next((field for field, name in names if re.fullmatch(name, piece[0], re.IGNORECASE)), f"'{piece[0]}'")

    return re.sub("[09]+|[A-Za-z]+", format_field, pattern[: match.end(fields[-1])].lstrip(SPACES))


@lru_cache(maxsize=4096)
def match_date(pattern: str, regexes: Regexes) -> re.Match[str] | None:
    matches = (re.fullmatch(f"[{SPACES}]*(?:{one})[{SPACES}]*", pattern, re.IGNORECASE | re.ASCII) for one in regexes)
    return next(filter(None, matches), None)


@dataclass
class DateProfile:
    """How well a column's values parse as dates under one set of formats."""

    regexes: Regexes
    valid: int = 0
    """How many values are valid dates."""
    nanoseconds: bool = False
    exceeds_nanosecond_range: bool = False
    """Some date is outside 1678 to 2261, the range of a nanosecond timestamp."""
    patterns: dict[str, Mapping[str, str | None]] = field(default_factory=dict)
    """The patterns that matched, each with its fields."""
    short_span: tuple[int, ...] = ()
    """The epoch seconds of the earliest and latest dates that have a two-digit year, if any do."""
    base_year: int = BASE_YEAR

    def observe(self, values: pa.Array, patterns: Collection[str]) -> pa.Array | None:
        """Profile the values of these patterns. Return their epoch seconds, or None if no parsing was needed."""
        found = {pattern: match.groupdict() for pattern in patterns if (match := match_date(pattern, self.regexes))}
        self.patterns.update(found)
        if not found:
            return None
        if self.is_plain and len(found) == len(patterns) and (typed := _cast(values, self.type)) is not None:
            self.valid += present(typed)
            ends = pa.array(list(pc.min_max(typed).values()), typed.type)
            self.exceeds_nanosecond_range |= not all(year in _NANOSECOND_YEARS for year in pc.year(ends).to_pylist())
            return None
        seconds, nanos, _ = _parse(values, self, found)
        self.valid += present(seconds)
        if short := found.keys() & self.short_years:
            dated = seconds if len(short) == len(found) else seconds.filter(among(patterns_of(values), short))
            if present(dated):
                ends = [*self.short_span, *pc.min_max(dated).as_py().values()]
                self.short_span = min(ends), max(ends)
        self.exceeds_nanosecond_range |= any_of(pc.greater_equal(pc.abs(seconds), number(_LAST_NANOSECOND)))
        self.nanoseconds |= any_of(pc.not_equal(pc.multiply(pc.divide(nanos, number(1000)), number(1000)), nanos))
        return seconds

    def joined(self, other: "DateProfile") -> "DateProfile":
        """Combine two profiles that have observed different patterns of one column."""
        if not (self.patterns and other.patterns):
            return self if self.patterns else other
        return DateProfile(
            (*self.regexes, *other.regexes),
            self.valid + other.valid,
            self.nanoseconds or other.nanoseconds,
            self.exceeds_nanosecond_range or other.exceeds_nanosecond_range,
            self.patterns | other.patterns,
            base_year=self.base_year,
        )

    @property
    def short_years(self) -> set[str]:
        """The patterns whose year has two digits."""
        return {pattern for pattern, fields in self.patterns.items() if len(fields["year"] or "") == 2}

    @property
    def is_plain(self) -> bool:
        """Whether Arrow's own ISO 8601 cast reads all the patterns correctly."""
        return all(_is_plain(pattern, self.regexes) for pattern in self.patterns)

    @property
    def fits(self) -> bool:
        """Whether one timestamp type holds all the values."""
        return not (self.nanoseconds and self.exceeds_nanosecond_range)

    @property
    def zones(self) -> set[bool]:
        return {bool(fields.get("zone")) for fields in self.patterns.values()}

    @property
    def type(self) -> pa.DataType:
        if not any(fields.get("hour") for fields in self.patterns.values()):
            return pa.date32()
        return pa.timestamp("ns" if self.nanoseconds else "us", "UTC" if True in self.zones else None)


@lru_cache(maxsize=4096)
def _is_plain(pattern: str, regexes: Regexes) -> bool:
    iso, meant = re.fullmatch(ISO[0], pattern), match_date(pattern, regexes)
    if not iso or not meant or len(iso["fraction"] or "") > 6:
        return False
    return "month" in meant.re.groupindex and meant.span("month") == iso.span("month")


def read_dates(
    values: pa.Array, profile: DateProfile, patterns: Iterable[str], kind: pa.DataType, zone: str | None = None
) -> pa.Array:
    """Parse values as `kind`, with null for those that have another pattern, are invalid or do not fit.

    `zone` applies to values that have none.
    """
    patterns = list(patterns)
    if profile.is_plain and len(patterns) == len(profile.patterns) and (typed := _cast(values, kind)) is not None:
        return typed
    seconds, nanos, zoned = _parse(values, profile, patterns)
    if getattr(kind, "tz", None):
        seconds = pc.if_else(zoned, seconds, _localize(seconds, zone))
    else:
        seconds = only(seconds, pc.invert(zoned))
    if types.is_date(kind):
        days = _divide_exactly(only(seconds, pc.equal(nanos, number(0))), _SECONDS_A_DAY)
        return days.cast(pa.int32()).cast(kind)
    if kind.unit == "ns":
        seconds = only(seconds, pc.less(pc.abs(seconds), number(_LAST_NANOSECOND)))
    step = 1 if kind.unit == "ns" else 1000
    return pc.add(pc.multiply(seconds, number(10**9 // step)), _divide_exactly(nanos, step)).cast(kind)


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Cast with Arrow. Return None if any value is invalid, since Arrow does not say which."""
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        return None


def _divide_exactly(values: pa.Array, divisor: int) -> pa.Array:
    """Divide, with null wherever there is a remainder."""
    quotient = pc.divide(values, number(divisor))
    return only(quotient, pc.equal(pc.multiply(quotient, number(divisor)), values))


def _localize(seconds: pa.Array, zone: str | None) -> pa.Array:
    """Convert local times to instants, with null for those that a clock change skipped or repeated."""
    if zone is None:
        return pa.nulls(len(seconds), pa.int64())
    wall = seconds.cast(pa.timestamp("s"))
    early, late = (
        pc.assume_timezone(wall, zone, ambiguous=end, nonexistent="earliest") for end in ("earliest", "latest")
    )
    return only(early.cast(pa.int64()), pc.and_(pc.equal(early, late), pc.equal(pc.local_timestamp(early), wall)))


def _parse(values: pa.Array, profile: DateProfile, wanted: Iterable[str]) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return each value's epoch seconds, its nanoseconds, and whether it has a zone.

    Values are grouped by pattern, because within one pattern the fields have fixed positions.
    """
    patterns = patterns_of(values)
    patterns = only(patterns, among(patterns, wanted))
    order = pc.sort_indices(patterns.dictionary_encode().indices)
    grouped, at = values.take(order), 0
    parts = []
    for pattern, count in zip(
        *(part.to_pylist() for part in pc.value_counts(patterns.take(order)).flatten()), strict=True
    ):
        match = None if pattern is None else match_date(pattern, profile.regexes)
        zoned = pa.repeat(pa.scalar(bool(match and match.groupdict().get("zone")), pa.bool_()), count)
        all_null = pa.nulls(count, pa.int64())
        parsed = _parse_pattern(grouped.slice(at, count), match, profile.base_year) if match else (all_null, all_null)
        parts.append((*parsed, zoned))
        at += count
    back = pc.sort_indices(order)
    seconds, nanos, zoned = (pa.concat_arrays(part).take(back) for part in zip(*parts, strict=True))
    return seconds, nanos, zoned


def _parse_pattern(values: pa.Array, match: re.Match[str], base_year: int) -> tuple[pa.Array, pa.Array]:
    found = {name: written for name, written in match.groupdict().items() if written}

    def cut(name: str) -> pa.Array:
        return pc.utf8_slice_codeunits(values, *match.span(name))

    def within(name: str, least: int, most: int) -> pa.Array:
        value = cut(name).cast(pa.int64())
        return only(value, pc.and_(pc.greater_equal(value, number(least)), pc.less_equal(value, number(most))))

    month = text(str(_MONTHS.index(found["name"].lower()) // 3 + 1)) if "name" in found else cut("month")
    days = pc.binary_join_element_wise(cut("year"), month, cut("day") if "day" in found else text("1"), text("-"))
    seconds = map_distinct(days, partial(_midnight, base_year), pa.int64())
    east = -1 if found.get("sign") == "-" else 1
    if "half" in found:
        hour = within("hour", 1, 12)
        hour = pc.if_else(pc.equal(hour, number(12)), number(0), hour)
        hour = pc.add(hour, number(12 if found["half"].upper() == "PM" else 0))
        seconds = pc.add(seconds, pc.multiply(hour, number(3600)))
        del found["hour"]
    steps = {"hour": 3600, "minute": 60, "second": 1, "zone_hour": -3600 * east, "zone_minute": -60 * east}
    for name in steps.keys() & found.keys():
        seconds = pc.add(seconds, pc.multiply(within(name, 0, 23 if "hour" in name else 59), number(steps[name])))
    if "fraction" not in found:
        return seconds, pa.repeat(number(0), len(values))
    fraction = pc.ascii_rpad(pc.ascii_rtrim(cut("fraction"), "0"), 9, "0")
    fits = pc.equal(pc.binary_length(fraction), number(9))
    return only(seconds, fits), only(fraction, fits).cast(pa.int64())


def _midnight(base_year: int, written: str) -> int | None:
    year, month, day = map(int, written.split("-"))
    if written.index("-") == 2:
        year = base_year + (year - base_year) % 100
    try:
        return (date(year, month, day) - date(1970, 1, 1)).days * _SECONDS_A_DAY
    except ValueError:
        return None
