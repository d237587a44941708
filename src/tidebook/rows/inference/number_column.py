"""Infers the number format of a text column: its decimal mark, thousands marks and currency."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from pyarrow import types

from tidebook.config.shaping import MAX_PRECISION
from tidebook.rows.arrays import any_of
from tidebook.rows.batches import TextStyle
from tidebook.rows.column_history import MIXED, remember
from tidebook.rows.inference.conversion import Ambiguity, Conversion, Target
from tidebook.rows.inference.numbers import Magnitude, NumberFormat, cast_numbers, number_format_of, read_numbers
from tidebook.rows.types import digits, is_exact

NOT_A_NUMBER = ("NaN", "nan")

_IP_ADDRESS = r"^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)(\.|$)){4}$"
_WHOLE = re.compile("0|-?9+")
_POWER = re.compile("9e9+")
_SECTION = re.compile(r"(?:0|9{1,4})\.(9{1,3})")
_SHORTENED = re.compile(r"-?9(?:[.,](9+))?E\+9{2,3}")
_SHORTENED_LENGTHS = range(12, 23)
"""Spreadsheets shorten whole numbers from 12 digits on, and codes have up to 22."""
_HEAD = 256
_CENTS = 2
"""The scale that an amount of money gets, even while all values are whole."""


class NumberColumn:
    """Profiles a text column as numbers under each possible decimal mark."""

    def __init__(self, style: TextStyle) -> None:
        self._thousands, self._separator, self._remembers = style.thousands, style.separator, style.remembers_mark
        decimal = style.decimal or {",": ".", ".": ","}.get(style.thousands or "")
        self._given = bool(decimal)
        self._formats_by_mark: dict[str, dict[str, NumberFormat]] = {mark: {} for mark in decimal or ".,"}
        self._magnitude = Magnitude()
        self._addresses = False
        self._may_be_sections, self._has_padded_duplicates = not decimal, False

    @property
    def has_decimal_commas(self) -> bool:
        commas, points = self._formats_by_mark.get(",", {}), self._formats_by_mark.get(".", {})
        has_commas, has_points = (
            any(fmt.scale and pattern not in other for pattern, fmt in own.items())
            for own, other in ((commas, points), (points, commas))
        )
        return has_commas and not has_points and not self._may_be_lists(commas)

    def _may_be_lists(self, commas: Mapping[str, NumberFormat]) -> bool:
        """In a comma-separated file, `1,2` is as likely two numbers as one."""
        if self._separator != "," or self._given or {fmt.scale for fmt in commas.values()} == {2}:
            return False
        return not any(fmt.group or fmt.negative or fmt.sign for fmt in commas.values())

    def observe(self, values: pa.Array, patterns: Collection[str]) -> None:
        seen: list[NumberFormat] = []
        for mark, known in self._formats_by_mark.items():
            found = {pattern: fmt for pattern in patterns if (fmt := number_format_of(pattern, mark, self._thousands))}
            known.update(found)
            seen += found.values()
        self._magnitude.observe(values, seen)
        if not self._given and any(
            pattern.count(".") == 3 and pattern.endswith(".999.999.999") for pattern in patterns
        ):
            self._addresses |= any_of(pc.match_substring_regex(values, _IP_ADDRESS))
        if self._may_be_sections:
            self._observe_sections(values, patterns)

    def _observe_sections(self, values: pa.Array, patterns: Collection[str]) -> None:
        """Detect section or version numbers, which include both 1.1 and 1.10, and never 1.05."""
        found = [_SECTION.fullmatch(pattern) for pattern in patterns if "." in pattern]
        if all(found) and len({match[1] for match in found if match}) < 2:
            return
        if not all(found) or any(
            any_of(pc.match_substring_regex(part, r"\.0[0-9]")) for part in (values[:_HEAD], values)
        ):
            self._may_be_sections = self._has_padded_duplicates = False
        elif len(padded := values.filter(pc.match_substring_regex(values, r"\.[0-9]+0$"))):
            self._has_padded_duplicates |= any_of(pc.is_in(values, pc.ascii_rtrim(padded, "0")))

    def reason_for_text(self, target: Target, patterns: Collection[str]) -> str:
        """Explain why two of the values could become equal as numbers, to follow "because". Empty if none could."""
        if target.is_key and not all(map(_WHOLE.fullmatch, patterns)):
            return "it is a key, and not all its values are plain whole numbers"
        return "it writes one number in two ways, as in 1.1 and 1.10" if self._has_padded_duplicates else ""

    def plausible_patterns(self, patterns: Iterable[str]) -> set[str]:
        """Select the patterns that are numbers rather than codes or IP addresses."""
        wanted = set(patterns)
        found = {pattern: fmt for mark in self._formats_by_mark for pattern, fmt in self._usable(mark, wanted).items()}
        if self._addresses and all(pattern.count(".") == 3 for pattern in found):
            return set()
        if all(not fmt.scale and not fmt.exponent for fmt in found.values()):
            return {pattern for pattern, fmt in found.items() if fmt.whole <= MAX_PRECISION}
        return set(found)

    def _usable(self, mark: str, patterns: Collection[str], target: Target | None = None) -> dict[str, NumberFormat]:
        """Select the patterns that are numbers under this decimal mark. Code-like ones need a declared type."""
        found = {pattern: fmt for pattern, fmt in self._formats_by_mark[mark].items() if pattern in patterns}
        if target and target.declared:
            return found
        fractional = target is not None and target.type is not None and not types.is_integer(target.type)
        has_other_numbers = fractional or any(
            (fmt.scale or fmt.negative) and not fmt.code_like for fmt in found.values()
        )
        key_type = target.type if target and target.is_key else None
        if key_type is not None and is_exact(key_type) and not digits(key_type)[1]:
            return {pattern: fmt for pattern, fmt in found.items() if _WHOLE.fullmatch(pattern)}
        # 1e300 is how programs write a number, but beside 12345 it is more likely a code.
        powers = {pattern for pattern in found if _POWER.fullmatch(pattern) and "9" * len(pattern) not in found}
        return {
            pattern: fmt
            for pattern, fmt in found.items()
            if not fmt.padded and (has_other_numbers or not fmt.code_like or pattern in powers)
        }

    def conversion(self, target: Target, counts: Mapping[str, int], commas_elsewhere: bool) -> Conversion:
        usable = {mark: self._usable(mark, counts, target) for mark in self._formats_by_mark}
        coverage = {mark: sum(counts[pattern] for pattern in usable[mark]) for mark in usable}
        likely = [mark for mark in usable if coverage[mark] == max(coverage.values())]
        remembered = target.note.decimal if self._remembers and not self._given else None
        chosen = target.choose(likely, remembered)
        mark = chosen or likely[0]
        commas_likely = commas_elsewhere or self._separator == ";" or remembered in (",", MIXED)
        currency = _currency(target, usable[mark], counts)
        ambiguity = None if chosen else _ambiguous_mark(usable, commas_likely)
        formats = self._readable(target, usable[mark], mark, currency, commas_likely)
        ambiguity = self._lost_digits(target, formats) or ambiguity

        kind = target.type
        if kind is None or not target.declared:
            kind = self._magnitude.type_for([*formats.values(), NumberFormat(0, _CENTS if currency else 0)], kind)
        note = replace(target.note, currency=currency)
        is_disputed = any(pattern not in usable[mark] for found in usable.values() for pattern in found)
        if self._remembers and not is_disputed and any("." in pattern or "," in pattern for pattern in formats):
            note = replace(note, decimal=remember(remembered, mark))
        misfits = sum(count for pattern, count in counts.items() if pattern not in formats)
        if types.is_floating(kind):
            formats |= dict.fromkeys(NOT_A_NUMBER, NumberFormat(0, 0))
        if not misfits and all(fmt.plain for fmt in formats.values()):
            read = partial(cast_numbers, kind=kind, measured=not target.declared)
        else:
            read = partial(read_numbers, formats=formats, decimal=mark, kind=kind)
        return Conversion(kind, read, misfits=misfits, is_checked=is_exact(kind), note=note, ambiguity=ambiguity)

    def _readable(
        self, target: Target, formats: Mapping[str, NumberFormat], mark: str, currency: str | None, commas_likely: bool
    ) -> dict[str, NumberFormat]:
        """Drop the patterns that need a guess: other currencies, percentages, and possible codes or lists."""
        if target.declared:
            return {
                pattern: fmt for pattern, fmt in formats.items() if currency == MIXED or fmt.sign in ("", "%", currency)
            }
        codes = set() if currency else self._codes(target, formats, mark, commas_likely)
        return {pattern: fmt for pattern, fmt in formats.items() if fmt.sign in ("", currency) and pattern not in codes}

    def _lost_digits(self, target: Target, formats: Mapping[str, NumberFormat]) -> Ambiguity | None:
        problem = (
            "looks like a long number whose last digits a spreadsheet has dropped. Export the file again with the "
            "column as text. If the number is exact, declare the column as double or as a decimal of 38 digits."
        )
        return Ambiguity(problem, patterns) if (patterns := self._shortened(target, formats)) else None

    def _shortened(self, target: Target, formats: Mapping[str, NumberFormat]) -> set[str]:
        """Find patterns like 4.00638E+12 in a CSV column of whole numbers, which is how Excel mangles barcodes."""
        kind, length = target.type, self._magnitude.whole
        in_full = [fmt for fmt in formats.values() if not fmt.exponent]
        if not self._separator or length not in _SHORTENED_LENGTHS or self._magnitude.scale:
            return set()
        if any(fmt.scale for fmt in in_full):
            return set()
        if kind is not None and not types.is_integer(kind) and (target.declared or not is_exact(kind) or kind.scale):
            return set()
        places = {
            pattern: len(found[1] or "") for pattern in formats if (found := _SHORTENED.fullmatch(pattern.strip()))
        }
        # With no full-length number to compare, the evidence is Excel's five decimal places.
        if not in_full and kind is None and 5 not in places.values():
            return set()
        return {pattern for pattern, count in places.items() if count + 1 < length}

    def _codes(self, target: Target, formats: Mapping[str, NumberFormat], mark: str, commas_likely: bool) -> set[str]:
        """Find the patterns that could as well be codes, like 555.123.456, or lists, like 1,2."""
        if target.note.decimal == mark and self._remembers:
            return set()  # Earlier values have shown that these are amounts.
        if not self._thousands and not any(fmt.scale for fmt in formats.values()):
            groups = " " if commas_likely or self._given else " ."
            return {pattern for pattern, fmt in formats.items() if fmt.group and fmt.group in groups}
        is_whole = target.type is None or types.is_integer(target.type)
        are_lists = mark == "," and is_whole and self._may_be_lists(formats)
        return {pattern for pattern in formats if "," in pattern} if are_lists else set()


def _currency(target: Target, formats: Mapping[str, NumberFormat], counts: Mapping[str, int]) -> str | None:
    """Choose the column's currency. An existing column of plain numbers gets one only if it is declared."""
    signs: Counter[str] = Counter()
    for pattern, fmt in formats.items():
        if fmt.sign not in ("", "%"):
            signs[fmt.sign] += counts[pattern]
    if target.note.currency or not signs or not (target.declared or target.type is None):
        return target.note.currency
    return MIXED if target.declared and len(signs) > 1 else signs.most_common(1)[0][0]


def _ambiguous_mark(usable: Mapping[str, Mapping[str, NumberFormat]], commas_likely: bool) -> Ambiguity | None:
    """Report values that parse equally well with a decimal point and with a decimal comma."""
    patterns = {pattern for pattern in usable["."] if "," in pattern or ("." in pattern and commas_likely)}
    if not patterns or usable["."].keys() != usable[","].keys():
        return None
    setting_values = {mark: (mark,) for mark in (",." if commas_likely else ".,")}
    return Ambiguity("could have a decimal mark or a thousands mark.", patterns, "decimal", setting_values)
