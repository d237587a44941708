"""Infers the date format of a text column. The order of day and month must be proved by the values, or be set."""

from collections.abc import Collection, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tidebook.rows.arrays import any_of
from tidebook.rows.batches import TextStyle
from tidebook.rows.column_history import remember
from tidebook.rows.inference.conversion import Ambiguity, Conversion, Target
from tidebook.rows.inference.dates import (
    BASE_YEAR,
    ISO,
    ORDERS,
    UNAMBIGUOUS,
    DateProfile,
    date_format_of,
    match_date,
    read_dates,
    regexes_for,
)
from tidebook.rows.types import common_type

_THIS_CENTURY = range(946_684_800, 2_208_988_800)
"""The epoch seconds of 2000 to 2039. A later two-digit year could as well be a birth date in the 1900s."""


class DateColumn:
    """Profiles a text column as dates: by `date_format`, by unambiguous formats, and by each field order."""

    def __init__(self, style: TextStyle) -> None:
        self._knows_century = style.base_year is not None
        profile = partial(DateProfile, base_year=style.base_year or BASE_YEAR)
        self._given, self._unambiguous = profile(regexes_for(style.date_format)), profile(UNAMBIGUOUS)
        self._orders = {order: profile(regexes) for order, regexes in ORDERS.items()}
        self._orders_differ = False

    def matches(self, pattern: str) -> bool:
        """Whether `date_format` matches the pattern."""
        return bool(match_date(pattern, self._given.regexes))

    def observe(self, values: pa.Array, patterns: Collection[str]) -> None:
        self._given.observe(values, patterns)
        patterns = [pattern for pattern in patterns if pattern not in self._given.patterns]
        self._unambiguous.observe(values, patterns)
        patterns = [pattern for pattern in patterns if pattern not in self._unambiguous.patterns]
        seconds = {order: profile.observe(values, patterns) for order, profile in self._orders.items()}
        if seconds["day"] is not None:
            self._orders_differ |= any_of(pc.not_equal(seconds["day"], seconds["month"]))

    def plausible_patterns(self, counts: Mapping[str, int]) -> set[str]:
        """The patterns of dates, if enough values are valid ones. Codes can have the same patterns."""
        profile = self._read_with(self._likely_orders()[0])
        if all(pattern.isdigit() for pattern in profile.patterns):
            plausible = 2 * profile.valid > sum(counts.values())
        else:
            total = sum(counts[pattern] for pattern in profile.patterns)
            plausible = 3 * profile.valid >= total or all(match_date(pattern, ISO) for pattern in profile.patterns)
        return set(profile.patterns) if profile.valid and plausible else set()

    def conversion(self, target: Target, counts: Mapping[str, int]) -> Conversion:
        likely, note = self._likely_orders(), target.note
        chosen = target.choose(likely, note.date_order)
        order = chosen or likely[0]
        ordered, profile = self._orders[order], self._read_with(order)
        kind = profile.type if target.type is None else target.type
        if not target.declared and profile.patterns:
            kind = common_type(kind, profile.type) or kind
        unread = _unreadable(profile, kind, target.declared)
        ambiguity = self._ambiguity(target, [chosen] if chosen else likely)
        if chosen and ordered.patterns and ordered.valid == sum(counts.get(pattern, 0) for pattern in ordered.patterns):
            note = replace(note, date_order=remember(note.date_order, chosen))
        if profile.short_years:
            is_assumed = not self._knows_century and bool(self._unambiguous.short_years or ordered.short_years)
            note = replace(note, short_years=is_assumed)
        zone = target.zone if target.declared else None
        return Conversion(
            kind,
            partial(read_dates, profile=profile, patterns=profile.patterns.keys() - unread, kind=kind, zone=zone),
            misfits=sum(counts.values()) - profile.valid + sum(counts.get(pattern, 0) for pattern in unread),
            is_checked=not (profile.exceeds_nanosecond_range and getattr(kind, "unit", None) == "ns"),
            note=note,
            date_formats=() if ambiguity else {date_format_of(pattern, order) for pattern in ordered.patterns},
            ambiguity=ambiguity,
        )

    def _likely_orders(self) -> list[str]:
        """The field orders under which the most values are valid dates."""
        valid = {order: self._orders[order].valid for order in ("day", "month")}
        return [order for order, count in valid.items() if count == max(valid.values())]

    def _read_with(self, order: str) -> DateProfile:
        return self._given.joined(self._unambiguous).joined(self._orders[order])

    def _ambiguity(self, target: Target, orders: list[str]) -> Ambiguity | None:
        """Report an unknown field order or century."""
        ordered = self._orders[orders[0]]
        is_ambiguous = len(orders) > 1 and self._orders_differ
        if "day" in orders and target.note.date_order != "day" and self._may_be_year_first():
            orders, is_ambiguous = [*orders, "year"], True
        named = self._unambiguous.short_years
        seconds = () if self._knows_century else (*self._unambiguous.short_span, *ordered.short_span)
        if is_ambiguous:
            patterns = set(ordered.patterns)
            problem = f"could be {' or '.join(f'{order} first' for order in orders)}."
        elif any(second not in _THIS_CENTURY for second in seconds):
            patterns = named | ordered.short_years
            problem = "is in a column whose years have two digits and go past 39, so the century is not known."
        else:
            return None
        every = sorted({*named, *ordered.patterns})
        setting_values = {
            order: tuple(dict.fromkeys(date_format_of(pattern, order) for pattern in every)) for order in orders
        }
        return Ambiguity(problem, patterns, "date_format", setting_values)

    def _may_be_year_first(self) -> bool:
        """Whether the dates lie at least as close together with the year first, as 24/01/15 and 24/01/16 do."""
        by_day, by_year = self._orders["day"], self._orders["year"]
        if not by_year.valid or by_year.valid < by_day.valid or not by_day.short_span:
            return False
        return by_year.short_span[1] - by_year.short_span[0] <= by_day.short_span[1] - by_day.short_span[0]


def _unreadable(profile: DateProfile, kind: pa.DataType, declared: bool) -> set[str]:
    """The patterns whose zone, or lack of one, cannot be converted to the type without a guess.

    Abbreviations such as EST differ between countries, so they can be read only as local time.
    """
    is_zoned = bool(getattr(kind, "tz", None))

    def is_readable(fields: Mapping[str, str | None]) -> bool:
        if fields.get("abbreviation"):
            return declared and not is_zoned
        return is_zoned if fields.get("zone") else declared or not is_zoned

    return {pattern for pattern, fields in profile.patterns.items() if not is_readable(fields)}
