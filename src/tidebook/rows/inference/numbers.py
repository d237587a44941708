"""Recognizes numbers in text, chooses the type that holds them all, and parses them without loss."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import lru_cache, partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tidebook.config.shaping import MAX_PRECISION
from tidebook.rows.arrays import among, bytes_of, longest, map_distinct, only, text
from tidebook.rows.inference.patterns import CURRENCIES, SPACES, patterns_of
from tidebook.rows.types import common_type, decimal_for, digits, integer_range, is_exact

_SIGN = f"[{CURRENCIES}%]|USD|EUR|GBP|CHF|JPY"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<minus>[-+])?(?:(?P<before>{_SIGN}) ?(?P<inner>-)?)?(?P<body>[09.,' ]*[09]\.?)"
    rf"(?P<exponent>[eE][-+]?[09]{{1,3}})?(?: ?(?P<after>{_SIGN}))?(?P<close>(?(open)\)|-?))"
)
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_LOOK_ALIKES = str.maketrans({**dict.fromkeys(SPACES, " "), "\u2019": "'", "\u2212": "-"})
_INT64_DIGITS = 18
_DOUBLE_DIGITS = 15


class NumberFormat(NamedTuple):
    """What a digit pattern says about its numbers, under a given decimal mark."""

    whole: int
    """The number of digits before the mark."""
    scale: int
    group: str = ""
    """The thousands mark, if any."""
    sign: str = ""
    """A currency, or percent."""
    negative: bool = False
    padded: bool = False
    """It has leading zeros."""
    code_like: bool = False
    """It is like `+49`, `12e3` or `INF`, which count as numbers only among other numbers."""
    exponent: bool = False
    infinite: bool = False
    plain: bool = True
    """Arrow's own cast can parse it."""


@lru_cache(maxsize=4096)
def number_format_of(pattern: str, decimal: str, thousands: str | None = None) -> NumberFormat | None:
    """Parse a digit pattern as a number. Return None if it is not one."""
    tidy = pattern.translate(_LOOK_ALIKES).strip()
    if _INFINITY.fullmatch(tidy):
        return NumberFormat(0, 0, negative=tidy[0] == "-", code_like=True, infinite=True, plain=tidy == pattern)
    match = _NUMBER.fullmatch(tidy)
    if not match or (match["before"] and match["after"]):
        return None
    signs = [mark for mark in match.group("open", "minus", "inner") if mark] + re.findall("-", match["close"])
    whole, point, fraction = match["body"].partition(decimal)
    group = _thousands_mark(whole, thousands or ",.' ")
    if group is None or len(signs) > 1 or (fraction and not fraction.isdigit()):
        return None
    count, sign = len(whole.replace(group, "")), match["before"] or match["after"] or ""
    odd_sign = bool(match["close"]) or signs == ["+"]
    return NumberFormat(
        whole=0 if whole == "0" else count,
        scale=len(fraction),
        group=group,
        sign=sign,
        negative=bool(signs) and signs != ["+"],
        padded=count > 1 and whole[0] == "0",
        code_like=not (point or sign) and (odd_sign or (match["exponent"] or "").isalnum()),
        exponent=bool(match["exponent"]),
        plain=tidy == pattern and not (group or sign or odd_sign or point == "," or (point and not fraction)),
    )


def _thousands_mark(whole: str, marks: str) -> str | None:
    """Return the thousands mark in a whole part: empty if there is none, and None if the grouping is invalid."""
    if not whole or whole.isdigit():
        return ""
    grouped = re.fullmatch(r"9{1,3}(?P<mark>[^09])999(?:(?P=mark)999)*|99?(,)(?:99,)+999", whole)  # Or as in India.
    return mark if grouped and (mark := grouped[1] or grouped[2]) in marks else None


@dataclass
class Magnitude:
    """Measures the numbers whose size their pattern does not show: those with exponents or exactly 19 digits."""

    whole: int = 0
    scale: int = 0
    beyond_int64: bool = False

    def observe(self, values: pa.Array, formats: Iterable[NumberFormat]) -> None:
        formats = list(formats)
        if any(fmt.exponent for fmt in formats):
            self._observe_exponents(values.filter(pc.match_substring_regex(values, r"[0-9][eE][-+]?[0-9]{1,3}\b")))
        if not self.beyond_int64 and any(fmt.whole == _INT64_DIGITS + 1 for fmt in formats):
            try:
                values.filter(pc.match_substring_regex(values, "^-?[0-9]{19}$")).cast(pa.int64())
            except pa.ArrowInvalid:
                self.beyond_int64 = True

    def _observe_exponents(self, values: pa.Array) -> None:
        regex = r"(?P<whole>[0-9]*)[.,]?(?P<fraction>[0-9]*)[eE]\+?(?P<power>-?[0-9]{1,3})\b"
        whole, fraction, power = pc.extract_regex(values, regex).flatten()
        power = power.cast(pa.int32())
        self.whole = max(self.whole, pc.max(pc.add(pc.binary_length(whole), power)).as_py() or 0)
        self.scale = max(self.scale, pc.max(pc.subtract(pc.binary_length(fraction), power)).as_py() or 0)

    def type_for(self, formats: Iterable[NumberFormat], known: pa.DataType | None) -> pa.DataType:
        """Return `known` if it holds the numbers, and otherwise the smallest type that holds both."""
        formats = list(formats)
        whole = max(self.whole, *(fmt.whole for fmt in formats))
        scale = max(self.scale, *(0 if fmt.exponent else fmt.scale for fmt in formats))
        if known is not None and is_exact(known):
            room, places = digits(known)
            signed = not types.is_unsigned_integer(known) or not any(fmt.negative for fmt in formats)
            if signed and whole <= room - types.is_integer(known) and scale <= places:
                return pa.float64() if any(fmt.infinite for fmt in formats) else known
            scale = max(scale, places)
        if whole + scale > MAX_PRECISION or any(fmt.infinite for fmt in formats):
            return pa.float64()
        checked = not self.beyond_int64 and self.whole <= _INT64_DIGITS and all(fmt.plain for fmt in formats)
        own = pa.int64() if not scale and whole <= _INT64_DIGITS + checked else decimal_for(whole, scale)
        return own if known is None else common_type(known, own)


def read_numbers(values: pa.Array, formats: Mapping[str, NumberFormat], decimal: str, kind: pa.DataType) -> pa.Array:
    """Parse values as `kind`, with null for those that have another pattern or do not fit."""
    patterns = patterns_of(values)
    cleaned = only(values, among(patterns, formats))
    decorated = {pattern: fmt for pattern, fmt in formats.items() if not fmt.plain}
    marks = {mark for pattern in decorated for mark in re.findall(f"{_SIGN}|[^09A-Za-z+-]", pattern)} - {decimal}
    for mark in marks:
        cleaned = pc.replace_substring(cleaned, mark, "")
    if decimal != ".":
        cleaned = pc.replace_substring(cleaned, decimal, ".")
    if decorated:
        cleaned = pc.ascii_trim(cleaned, "+-")
        if negatives := [pattern for pattern, fmt in formats.items() if fmt.negative]:
            signed = pc.binary_join_element_wise(text("-"), cleaned, text(""))
            cleaned = pc.if_else(among(patterns, negatives), signed, cleaned)
    return cast_numbers(cleaned, kind)


def cast_numbers(values: pa.Array, kind: pa.DataType, *, measured: bool = False) -> pa.Array:
    """Cast plain numbers to `kind`, with null for those that would change. `measured`: they are known to fit."""
    if types.is_floating(kind):
        return _cast_floats(values, kind)
    # Past 38 digits, Arrow's decimal parser overflows silently.
    if measured or types.is_integer(kind) or _are_short(values, MAX_PRECISION - kind.scale):
        try:
            return values.cast(kind)
        except pa.ArrowInvalid:
            pass  # Some value does not fit, and Arrow does not say which.
    return map_distinct(values, partial(_exact_value, kind), kind)


def _are_short(values: pa.Array, most: int) -> bool:
    return longest(values) <= most and b"e" not in bytes_of(values).lower()


def _exact_value(kind: pa.DataType, written: str) -> Decimal | int | None:
    whole, scale = digits(kind)
    try:
        value = Decimal(written).quantize(Decimal(1).scaleb(-scale), context=_exact_context(whole + scale))
    except (Inexact, InvalidOperation):
        return None
    if types.is_decimal(kind):
        return value
    return int(value) if int(value) in integer_range(kind) else None


@lru_cache
def _exact_context(precision: int) -> Context:
    return Context(prec=precision, traps=[Inexact, InvalidOperation])


def _cast_floats(values: pa.Array, kind: pa.DataType) -> pa.Array:
    floats = values.cast(kind)
    if kind == pa.float64() and _are_short(values, _DOUBLE_DIGITS):
        return floats
    doubtful = pc.not_equal(floats.cast(pa.string()), values)
    lost = pc.invert(map_distinct(only(values, doubtful), partial(_round_trips, kind), pa.bool_()))
    return only(floats, pc.invert(lost.fill_null(False)))


def _round_trips(kind: pa.DataType, written: str) -> bool:
    """Whether the nearest float, written with as many digits as the text has, is the same number."""
    exact, nearest = Decimal(written), float(written)
    if kind != pa.float64():
        nearest = pa.scalar(nearest, kind).as_py()
    if not exact.is_finite() or not math.isfinite(nearest):
        return not exact.is_finite()
    places = len(exact.as_tuple().digits) - 1
    return exact in (Decimal(repr(nearest)), Decimal(f"{nearest:.{places}e}"))
