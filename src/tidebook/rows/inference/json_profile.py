"""Infers the type of a column of raw JSON values."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.config.shaping import MAX_PRECISION
from tidebook.rows.arrays import among, present, without
from tidebook.rows.inference.conversion import Conversion, Fallback, Target
from tidebook.rows.inference.dates import ISO, DateProfile, read_dates
from tidebook.rows.inference.numbers import Magnitude, NumberFormat, cast_numbers, number_format_of, read_numbers
from tidebook.rows.inference.patterns import count_patterns
from tidebook.rows.inference.scalars import as_json, read_booleans, reader_for
from tidebook.rows.inference.text_profile import Family, TextProfile
from tidebook.rows.json_values import unquote
from tidebook.rows.types import JSON, common_type, is_exact, is_moment, is_number

_KINDS = {b'"': "string", b"{": "nested", b"[": "nested", b"t": "boolean", b"f": "boolean"}
_YEAR = re.compile('"[0-9]{4}-')
_HEAD = 16


class JsonProfile:
    """Tracks the kinds of value in a JSON column, the size of its numbers, and whether its strings are dates."""

    has_decimal_commas = False

    def __init__(self, target: Target) -> None:
        self._target = target
        self._expected = target.former if target.type is None else target.type
        self._kinds: set[str] = set()
        self._numbers: dict[str, NumberFormat] = {}
        self._has_unreadable_numbers = False
        self._magnitude = Magnitude()
        self._dates = DateProfile(ISO)
        self._strings = 0
        self._all_dates = target.type != pa.string()
        self._as_text: TextProfile | None = None
        """Profiles a new column from where it turns out to be mixed, to suggest settings that would type it."""

    @property
    def _takes_all_as_text(self) -> bool:
        return self._target.type == pa.string() and (self._target.declared or self._target.is_secret)

    def observe(self, values: pa.Array) -> None:
        if not present(values) or (self._kinds and (self._target.type == JSON or self._takes_all_as_text)):
            return
        firsts = pc.binary_slice(values.view(pa.binary()), 0, 1)
        kinds = {_KINDS.get(first, "number") for first in pc.unique(firsts).drop_null().to_pylist()}
        self._kinds |= kinds
        if self._target.type in (JSON, pa.string()) or (self._expected is None and "nested" in self._kinds):
            return
        if "number" in kinds:
            self._observe_numbers(values if len(kinds) == 1 else values.filter(_are_numbers(values)))
        if "string" in kinds and (self._all_dates or is_moment(self._expected or pa.null())):
            self._observe_strings(values)
        if self._expected is None and (len(self._kinds) > 1 or (self._dates.valid and not self._all_dates)):
            self._as_text = self._as_text or TextProfile(self._target, self._target.style, empty_is_null=False)
            self._as_text.observe(unquote(values))

    def _observe_numbers(self, values: pa.Array) -> None:
        formats = {pattern: number_format_of(pattern, ".") for pattern in count_patterns(values)}
        found = {pattern: fmt for pattern, fmt in formats.items() if fmt}
        self._has_unreadable_numbers |= len(found) < len(formats)
        self._numbers |= found
        self._magnitude.observe(values, found.values())

    def _observe_strings(self, values: pa.Array) -> None:
        if self._expected is None and not self._strings and not _may_be_dates(values):
            self._all_dates = False
            return
        if not present(values := _without_empty(values)):
            return
        texts = unquote(values)
        self._strings += present(values)
        self._dates.observe(
            texts, [pattern for pattern in count_patterns(texts) if len(pattern) < 40 and pattern == pattern.strip()]
        )
        self._all_dates = self._dates.valid == self._strings and len(self._dates.zones) == 1 and self._dates.fits

    def conversion(self, target: Target, commas_elsewhere: bool) -> Conversion:
        if not self._kinds:
            return target.empty_conversion
        conversion = self._conversion_as(self._infer() if target.type is None else target.type, target.type)
        if target.type is None and self._as_text and "nested" not in self._kinds:
            conversion = self._with_fallback(conversion, self._as_text)
        return conversion._replace(note=target.note)

    def _conversion_as(self, kind: pa.DataType, known: pa.DataType | None) -> Conversion:
        # Keep objects as JSON, which a text column then refuses, rather than mix JSON text with bare strings.
        if kind == JSON or (kind == pa.string() and "nested" in self._kinds and not self._takes_all_as_text):
            return Conversion(JSON, as_json)
        if kind == pa.string():
            return Conversion(kind, unquote)
        if is_number(kind):
            kind = self._magnitude.type_for([*self._numbers.values(), NumberFormat(0, 0)], known)
            if self._kinds == {"number"} and not self._has_unreadable_numbers:
                return Conversion(kind, partial(cast_numbers, kind=kind, measured=True), is_checked=is_exact(kind))
            return Conversion(
                kind, partial(read_numbers, formats=self._numbers, decimal=".", kind=kind), is_checked=False
            )
        if is_moment(kind):
            kind = (common_type(kind, self._dates.type) if self._dates.patterns else None) or kind
            read = partial(read_dates, profile=self._dates, patterns=self._dates.patterns, kind=kind)
            fits = self._kinds == {"string"} and self._all_dates and (not self._strings or kind == self._dates.type)
            return Conversion(kind, lambda values: read(unquote(values)), _without_empty, is_checked=fits)
        if kind == pa.bool_():
            return Conversion(kind, read_booleans, is_checked=self._kinds == {"boolean"})
        return Conversion(kind, lambda values: reader_for(kind, lenient=False)(unquote(values)), is_checked=False)

    def _with_fallback(self, conversion: Conversion, as_text: TextProfile) -> Conversion:
        """Add the reason why a column that is mostly numbers, booleans or dates stays text or JSON."""
        family: Family = "number" if "number" in self._kinds else "boolean" if "boolean" in self._kinds else "date"
        own = self._conversion_as({"number": pa.int64(), "boolean": pa.bool_(), "date": self._dates.type}[family], None)
        suggestion = as_text.suggestion(family, self._target, commas_elsewhere=False)
        if family == "date" and 2 * self._dates.valid < self._strings and len(suggestion.words) > 2:
            return conversion
        suggestion = suggestion._replace(type=common_type(own.type, suggestion.type) or own.type)
        fallback = Fallback(f"{{value}} is not a {family} like the others", suggestion)
        return conversion._replace(fallback=fallback, find=own.find_misfits)

    def _infer(self) -> pa.DataType:
        if self._kinds == {"string"}:
            return self._dates.type if self._all_dates and self._strings else pa.string()
        if self._kinds == {"boolean"}:
            return pa.bool_()
        huge = any(fmt.whole > MAX_PRECISION and not fmt.scale and not fmt.exponent for fmt in self._numbers.values())
        return pa.int64() if self._kinds == {"number"} and not huge and not self._has_unreadable_numbers else JSON


def _without_empty(values: pa.Array) -> pa.Array:
    """Make empty strings null, as they are in a column of dates."""
    return without(values, among(values, ['""']))


def _are_numbers(values: pa.Array) -> pa.Array:
    return pc.match_substring_regex(values, "^[-0-9]")


def _may_be_dates(values: pa.Array) -> bool:
    """Check the first few strings, so that most columns need no full scan."""
    return any(value == '""' or _YEAR.match(value) for value in values.drop_null()[:_HEAD].to_pylist())
