"""How a column of text spells its dates. The order of day and month is proved by the values, or asked for."""

from collections.abc import Collection, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tidebook.rows.arrays import any_of
from tidebook.rows.batches import TextStyle
from tidebook.rows.column_history import remember
from tidebook.rows.inference.conversion import Plan, Question, Target
from tidebook.rows.inference.dates import (
    BASE_YEAR,
    CLEAR,
    ISO,
    ORDERS,
    DateProfile,
    date_format_of,
    match_date,
    read_dates,
    spellings_for,
)
from tidebook.rows.types import common_type

_THIS_CENTURY = range(946_684_800, 2_208_988_800)
"""The seconds of 2000 to 2039. A later year of two digits is as likely to be a birthday in the 1900s."""


class DateColumn:
    def __init__(self, style: TextStyle) -> None:
        self._knows_century = style.base_year is not None
        profile = partial(DateProfile, base_year=style.base_year or BASE_YEAR)
        self._given, self._clear = profile(spellings_for(style.date_format)), profile(CLEAR)
        self._orders = {order: profile(spellings) for order, spellings in ORDERS.items()}
        self._orders_differ = False

    def matches(self, shape: str) -> bool:
        """Whether `date_format` describes the shape."""
        return bool(match_date(shape, self._given.spellings))

    def observe(self, values: pa.Array, shapes: Collection[str]) -> None:
        self._given.observe(values, shapes)
        shapes = [shape for shape in shapes if shape not in self._given.shapes]
        self._clear.observe(values, shapes)
        shapes = [shape for shape in shapes if shape not in self._clear.shapes]
        seconds = {order: profile.observe(values, shapes) for order, profile in self._orders.items()}
        if seconds["day"] is not None:
            self._orders_differ |= any_of(pc.not_equal(seconds["day"], seconds["month"]))

    def credible_shapes(self, counts: Mapping[str, int]) -> set[str]:
        """Those that are dates, though some values may be wrong ones. Codes can have the shape of dates too."""
        profile = self._read_with(self._likely_orders()[0])
        if all(shape.isdigit() for shape in profile.shapes):
            credible = 2 * profile.valid > sum(counts.values())
        else:
            total = sum(counts[shape] for shape in profile.shapes)
            credible = 3 * profile.valid >= total or all(match_date(shape, ISO) for shape in profile.shapes)
        return set(profile.shapes) if profile.valid and credible else set()

    def plan(self, target: Target, counts: Mapping[str, int]) -> Plan:
        likely, note = self._likely_orders(), target.note
        chosen = target.choose(likely, note.date_order)
        order = chosen or likely[0]
        ordered, profile = self._orders[order], self._read_with(order)
        kind = profile.type if target.type is None else target.type
        if not target.declared and profile.shapes:
            kind = common_type(kind, profile.type) or kind
        unread = _unreadable(profile, kind, target.declared)
        question = self._question(target, [chosen] if chosen else likely)
        if chosen and ordered.shapes and ordered.valid == sum(counts.get(shape, 0) for shape in ordered.shapes):
            note = replace(note, date_order=remember(note.date_order, chosen))
        if profile.short_years:
            is_assumed = not self._knows_century and bool(self._clear.short_years or ordered.short_years)
            note = replace(note, short_years=is_assumed)
        zone = target.zone if target.declared else None
        return Plan(
            kind,
            partial(read_dates, profile=profile, shapes=profile.shapes.keys() - unread, kind=kind, zone=zone),
            misfits=sum(counts.values()) - profile.valid + sum(counts.get(shape, 0) for shape in unread),
            is_checked=not (profile.distant and getattr(kind, "unit", None) == "ns"),
            note=note,
            date_formats=() if question else {date_format_of(shape, order) for shape in ordered.shapes},
            question=question,
        )

    def _likely_orders(self) -> list[str]:
        """Those under which the most values are dates."""
        valid = {order: self._orders[order].valid for order in ("day", "month")}
        return [order for order, count in valid.items() if count == max(valid.values())]

    def _read_with(self, order: str) -> DateProfile:
        return self._given.joined(self._clear).joined(self._orders[order])

    def _question(self, target: Target, orders: list[str]) -> Question | None:
        ordered = self._orders[orders[0]]
        is_open = len(orders) > 1 and self._orders_differ
        if "day" in orders and target.note.date_order != "day" and self._may_be_year_first():
            orders, is_open = [*orders, "year"], True
        named = self._clear.short_years
        seconds = () if self._knows_century else (*self._clear.short_span, *ordered.short_span)
        if is_open:
            shapes = set(ordered.shapes)
            problem = f"could be {' or '.join(f'{order} first' for order in orders)}."
        elif any(second not in _THIS_CENTURY for second in seconds):
            shapes = named | ordered.short_years
            problem = "is in a column whose years have two digits and go past 39, so the century is not known."
        else:
            return None
        every = sorted({*named, *ordered.shapes})
        answers = {order: tuple(dict.fromkeys(date_format_of(shape, order) for shape in every)) for order in orders}
        return Question(problem, shapes, "date_format", answers)

    def _may_be_year_first(self) -> bool:
        """24/01/15 and 24/01/16 are two days in a row if the year is first, and a year apart if it is last."""
        by_day, by_year = self._orders["day"], self._orders["year"]
        if not by_year.valid or by_year.valid < by_day.valid or not by_day.short_span:
            return False
        return by_year.short_span[1] - by_year.short_span[0] <= by_day.short_span[1] - by_day.short_span[0]


def _unreadable(profile: DateProfile, kind: pa.DataType, declared: bool) -> set[str]:
    """The shapes whose zone, or lack of one, the type cannot take without a guess.

    Letters such as EST mean different zones in different countries, so they give only the time on the clock.
    """
    is_zoned = bool(getattr(kind, "tz", None))

    def is_readable(fields: Mapping[str, str | None]) -> bool:
        if fields.get("abbreviation"):
            return declared and not is_zoned
        return is_zoned if fields.get("zone") else declared or not is_zoned

    return {shape for shape, fields in profile.shapes.items() if not is_readable(fields)}
