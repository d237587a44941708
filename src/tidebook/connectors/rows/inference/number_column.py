"""How a column of text spells its numbers: the decimal mark, thousands marks and signs."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tidebook.config.shaping import MAX_PRECISION
from tidebook.connectors.rows.arrays import any_of
from tidebook.connectors.rows.batches import TextStyle
from tidebook.connectors.rows.inference.numbers import Extent, Spelling, cast_numbers, read_numbers, spell, too_long
from tidebook.connectors.rows.inference.plans import Plan, Target
from tidebook.connectors.rows.types import digits, is_exact

NOT_A_NUMBER = ("NaN", "nan")

_IP_ADDRESS = r"^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)(\.|$)){4}$"
_WHOLE = re.compile("0|-?9+")
_POWER = re.compile("9e9+")
_SECTION = re.compile(r"(?:0|9{1,4})\.(9{1,3})")
_SHORTENED = re.compile(r"-?9(?:[.,](9+))?E\+9{2,3}")
_SHORTENED_LENGTHS = range(12, 23)
"""Spreadsheets shorten whole numbers from 12 digits on, and codes have up to 22."""
_HEAD = 256
_OR_TEXT = "or declare the column as text in `columns`."


class NumberColumn:
    def __init__(self, style: TextStyle) -> None:
        self._thousands, self._separator = style.thousands, style.separator
        decimal = style.decimal or {",": ".", ".": ","}.get(style.thousands or "")
        self._given = bool(decimal)
        self._readings: dict[str, dict[str, Spelling]] = {mark: {} for mark in decimal or ".,"}
        self._extent = Extent()
        self._addresses = False
        self._may_be_sections, self._has_twins = not decimal, False

    @property
    def has_decimal_commas(self) -> bool:
        commas, points = self._readings.get(",", {}), self._readings.get(".", {})
        return any(spelling.scale and shape not in points for shape, spelling in commas.items())

    def observe(self, values: pa.Array, shapes: Collection[str]) -> None:
        seen: list[Spelling] = []
        for mark, readings in self._readings.items():
            found = {shape: spelling for shape in shapes if (spelling := spell(shape, mark, self._thousands))}
            readings.update(found)
            seen += found.values()
        self._extent.observe(values, seen)
        if not self._given and any(shape.count(".") == 3 and shape.endswith(".999.999.999") for shape in shapes):
            self._addresses |= any_of(pc.match_substring_regex(values, _IP_ADDRESS))
        if self._may_be_sections:
            self._observe_sections(values, shapes)

    def _observe_sections(self, values: pa.Array, shapes: Collection[str]) -> None:
        """Sections and versions have both 1.1 and 1.10, and never 1.05."""
        found = [_SECTION.fullmatch(shape) for shape in shapes if "." in shape]
        if all(found) and len({match[1] for match in found if match}) < 2:
            return
        if not all(found) or any(
            any_of(pc.match_substring_regex(part, r"\.0[0-9]")) for part in (values[:_HEAD], values)
        ):
            self._may_be_sections = self._has_twins = False
        elif len(padded := values.filter(pc.match_substring_regex(values, r"\.[0-9]+0$"))):
            self._has_twins |= any_of(pc.is_in(values, pc.ascii_rtrim(padded, "0")))

    def why_text(self, target: Target, shapes: Collection[str]) -> str | None:
        """Completes the sentence "The column …", if as numbers two of its values could become one."""
        if target.is_key and not all(map(_WHOLE.fullmatch, shapes)):
            return "is a key with more than plain whole numbers"
        return "spells one number in two ways, as in 1.1 and 1.10" if self._has_twins else None

    def credible_shapes(self, shapes: Iterable[str]) -> set[str]:
        """Those that are numbers rather than codes."""
        wanted = set(shapes)
        found = {shape: spelling for mark in self._readings for shape, spelling in self._usable(mark, wanted).items()}
        if self._addresses and all(shape.count(".") == 3 for shape in found):
            return set()
        if all(not spelling.scale and not spelling.exponent for spelling in found.values()):
            return {shape for shape, spelling in found.items() if spelling.whole <= MAX_PRECISION}
        return set(found)

    def _usable(self, mark: str, shapes: Collection[str], target: Target | None = None) -> dict[str, Spelling]:
        found = {shape: spelling for shape, spelling in self._readings[mark].items() if shape in shapes}
        if target and target.declared:
            return found
        fractional = target is not None and target.type is not None and not types.is_integer(target.type)
        company = fractional or any((s.scale or s.negative) and not s.code_like for s in found.values())
        if (
            target
            and target.is_key
            and target.type is not None
            and is_exact(target.type)
            and not digits(target.type)[1]
        ):
            return {shape: spelling for shape, spelling in found.items() if _WHOLE.fullmatch(shape)}
        # 1e300 is how programs write a number, but beside 12345 it is more likely a code.
        powers = {shape for shape in found if _POWER.fullmatch(shape) and "9" * len(shape) not in found}
        return {
            shape: s for shape, s in found.items() if not s.padded and (company or not s.code_like or shape in powers)
        }

    def plan(self, target: Target, counts: Mapping[str, int], commas_elsewhere: bool, advice: str) -> Plan:
        usable = {mark: self._usable(mark, counts, target) for mark in self._readings}
        mark = max(usable, key=lambda mark: sum(counts[shape] for shape in usable[mark]))
        spellings = usable[mark]
        doubtful, doubt = self._doubts(target, usable, mark, commas_elsewhere)
        if target.declared:
            kind = target.type
        else:
            kind = self._extent.type_for([*spellings.values(), Spelling(0, 0)], target.type)
            if any(shape not in spellings for found in usable.values() for shape in found):
                advice = (
                    "has another decimal mark than the rest. Set `decimal` under `from`, and declare the column "
                    "in `columns`: as text to keep such values, or with its type to reject their rows."
                )
            elif len(spellings) == len(counts):
                advice = too_long(kind)
        spellings = {shape: spelling for shape, spelling in spellings.items() if shape not in doubtful}
        if types.is_floating(kind):
            spellings |= dict.fromkeys(NOT_A_NUMBER, Spelling(0, 0))
        if counts.keys() <= spellings.keys() and all(spelling.plain for spelling in spellings.values()):
            read = partial(cast_numbers, kind=kind, measured=not target.declared)
        else:
            read = partial(read_numbers, spellings=spellings, decimal=mark, kind=kind)
        return Plan(kind, read, advice=doubt or advice, doubt=bool(doubt))

    def _doubts(
        self, target: Target, usable: dict[str, dict[str, Spelling]], mark: str, commas_elsewhere: bool
    ) -> tuple[set[str], str]:
        """The shapes that could mean two things, and what would settle it."""
        spellings, continental = usable[mark], commas_elsewhere or self._separator == ";"
        if not self._given and usable["."].keys() == usable[","].keys():
            twofold = {shape for shape in spellings if "," in shape or ("." in shape and continental)}
            if twofold:
                return twofold, (
                    'could have a decimal mark or a thousands mark. Set `decimal: ","` or `decimal: "."` under `from`, '
                    + _OR_TEXT
                )
        if shortened := self._shortened(target, spellings):
            return shortened, (
                "looks like a long number whose last digits a spreadsheet has dropped. Export the file again with the "
                'column as text. If it is exact, declare the column in `columns` as double or "decimal(38,0)".'
            )
        if target.declared:
            return set(), ""
        signs = sorted({spelling.sign for spelling in spellings.values()} - {""})
        if "%" in signs:
            return {shape for shape, spelling in spellings.items() if spelling.sign == "%"}, (
                "is a percentage, which could be stored as that number or as a hundredth of it. Declare the column in "
                "`columns`: as a decimal for the number before the sign, or as text."
            )
        if signs:
            return {shape for shape, spelling in spellings.items() if spelling.sign}, (
                "has a currency sign, which a number would lose. Declare the column in `columns`: "
                'with a type such as "decimal(18,2)" to drop the sign, or as text to keep it.'
            )
        return self._codes(target, spellings, mark, continental)

    def _shortened(self, target: Target, spellings: Mapping[str, Spelling]) -> set[str]:
        """The shapes like 4.00638E+12 in a CSV column of whole numbers, which is what Excel makes of a barcode."""
        kind, length = target.type, self._extent.whole
        in_full = [spelling for spelling in spellings.values() if not spelling.exponent]
        if not self._separator or length not in _SHORTENED_LENGTHS or self._extent.scale:
            return set()
        if any(spelling.scale for spelling in in_full):
            return set()
        if kind is not None and not types.is_integer(kind) and (target.declared or not is_exact(kind) or kind.scale):
            return set()
        places = {shape: len(found[1] or "") for shape in spellings if (found := _SHORTENED.fullmatch(shape.strip()))}
        # With no number in full to compare, the sign is Excel's five places.
        if not in_full and kind is None and 5 not in places.values():
            return set()
        return {shape for shape, count in places.items() if count + 1 < length}

    def _codes(
        self, target: Target, spellings: Mapping[str, Spelling], mark: str, continental: bool
    ) -> tuple[set[str], str]:
        """The shapes that could as well be codes, like 555.123.456, or lists, like 1,2."""
        scales = {spelling.scale for spelling in spellings.values()}
        if not self._thousands and not any(scales):
            for group in " " if continental or self._given else " .":
                if grouped := {shape for shape, spelling in spellings.items() if spelling.group == group}:
                    return grouped, f'could be a number or a code. Set `thousands: "{group}"` under `from`, {_OR_TEXT}'
        if (
            mark == self._separator == ","
            and not self._given
            and (target.type is None or types.is_integer(target.type))
        ):
            proven = scales == {2} or any(spelling.group or spelling.negative for spelling in spellings.values())
            if not proven and (lists := {shape for shape in spellings if "," in shape}):
                return lists, f'could be a number or a list. Set `decimal: ","` under `from`, {_OR_TEXT}'
        return set(), ""
