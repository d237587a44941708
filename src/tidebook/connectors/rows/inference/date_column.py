"""How a column of text spells its dates. The order of day and month is proved by the values, or asked for."""

from collections.abc import Collection, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.connectors.rows.arrays import any_of
from tidebook.connectors.rows.inference.dates import (
    CLEAR,
    DAY_FIRST,
    ISO,
    MONTH_FIRST,
    DateProfile,
    match_date,
    read_dates,
    spellings_for,
)
from tidebook.connectors.rows.inference.plans import Plan, Target
from tidebook.connectors.rows.types import common_type

_OR_TEXT = "or declare the column as text in `columns`."


class DateColumn:
    def __init__(self, date_format: str | None) -> None:
        self._format = date_format
        self._given = DateProfile(spellings_for(date_format)) if date_format else None
        self._day_first, self._month_first = DateProfile(DAY_FIRST), DateProfile(MONTH_FIRST)
        self._orders_differ = False

    def matches(self, shape: str) -> bool:
        return bool(self._given and match_date(shape, self._given.spellings))

    def observe(self, values: pa.Array, shapes: Collection[str]) -> None:
        if self._given:
            self._given.observe(values, shapes)
            shapes = [shape for shape in shapes if not self.matches(shape)]
        valid = self._day_first.valid
        one_way = self._day_first.observe(values, shapes)
        if all(match_date(shape, CLEAR) for shape in shapes if shape in self._day_first.shapes):
            self._month_first.valid += self._day_first.valid - valid
            self._month_first.nanoseconds |= self._day_first.nanoseconds
            self._month_first.shapes |= self._day_first.shapes
        else:
            other_way = self._month_first.observe(values, shapes)
            self._orders_differ |= any_of(pc.not_equal(one_way, other_way))

    def credible_shapes(self, counts: Mapping[str, int]) -> set[str]:
        """Those that are dates, though some values may be wrong ones. Codes can have the shape of dates too."""
        found: set[str] = set()
        for profile in filter(None, (self._given, self._day_first, self._month_first)):
            total = sum(counts[shape] for shape in profile.shapes)
            if all(shape.isdigit() for shape in profile.shapes):
                credible = 2 * profile.valid > sum(counts.values())
            else:
                credible = 3 * profile.valid >= total or all(match_date(shape, ISO) for shape in profile.shapes)
            if profile.valid and credible:
                found.update(profile.shapes)
        return found

    def plan(self, target: Target, advice: str) -> Plan:
        profile = max(self._day_first, self._month_first, key=lambda profile: profile.valid)
        doubtful, doubt = self._doubts(profile)
        # One file may have a second spelling in another column, which needs no setting if its values prove it.
        if self._given and (self._given.shapes or doubt):
            profile, doubtful, doubt = self._given, set(), ""
            if target.type is None:
                advice = f"is not a date like {self._format}. Mend `date_format`, list it in `nulls`, {_OR_TEXT}"
        if not target.declared and len(profile.zones) > 1 and not doubt:
            doubtful = {shape for shape, fields in profile.shapes.items() if not fields.get("zone")}
            doubt = (
                "names no time zone, and others do. Declare the column in `columns`: as timestamptz to read it in the "
                "job's zone, or as text."
            )
        if abbreviated := {shape for shape, fields in profile.shapes.items() if fields.get("abbreviation")}:
            doubtful |= abbreviated
            doubt = (
                "names its time zone by letters, which mean different zones in different countries. Set `date_format` "
                "under `from` with the letters in quotes, such as \"yyyy-MM-dd HH:mm:ss 'EST'\", to read the time as "
                f"the clock showed it, {_OR_TEXT}"
            )
        if not profile.fits:
            advice = f"is outside the years 1678 to 2261, and others have nanoseconds. List it in `nulls`, {_OR_TEXT}"
        kind = target.type
        if kind is None:
            kind = profile.type
        elif not target.declared and profile.shapes:
            kind = common_type(kind, profile.type) or kind
        zone = target.zone if target.declared else None
        read = partial(read_dates, profile=profile, shapes=profile.shapes.keys() - doubtful, kind=kind, zone=zone)
        return Plan(kind, read, advice=doubt or advice, doubt=bool(doubt))

    def _doubts(self, profile: DateProfile) -> tuple[set[str], str]:
        """The shapes that could mean two things, and what would settle it."""
        if short := {shape for shape, fields in profile.shapes.items() if len(fields["year"] or "") == 2}:
            example = _like(profile, short, "dd/MM/yy")
            return short, f"has a year of two digits. Set `date_format` under `from`, such as {example}, {_OR_TEXT}"
        if self._orders_differ and self._day_first.valid == self._month_first.valid:
            twofold = {shape for shape in profile.shapes if not match_date(shape, CLEAR)}
            return twofold, (
                "could be day first or month first. Set `date_format` under `from`, "
                f"such as {_like(profile, twofold, 'dd/MM/yyyy or MM/dd/yyyy')}, {_OR_TEXT}"
            )
        return set(), ""


def _like(profile: DateProfile, shapes: Collection[str], example: str) -> str:
    """The example with the mark that these shapes have between day and month."""
    return example.replace("/", min((profile.shapes[shape].get("mark") or "/" for shape in shapes), default="/"))
