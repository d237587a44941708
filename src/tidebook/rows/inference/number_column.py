"""How a column of text spells its numbers: the decimal mark, thousands marks and signs."""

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
from tidebook.rows.inference.conversion import Plan, Question, Target
from tidebook.rows.inference.numbers import Extent, Spelling, cast_numbers, read_numbers, spell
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
"""The places that an amount of money has room for, even while all are whole."""


class NumberColumn:
    def __init__(self, style: TextStyle) -> None:
        self._thousands, self._separator, self._remembers = style.thousands, style.separator, style.remembers_mark
        decimal = style.decimal or {",": ".", ".": ","}.get(style.thousands or "")
        self._given = bool(decimal)
        self._readings: dict[str, dict[str, Spelling]] = {mark: {} for mark in decimal or ".,"}
        self._extent = Extent()
        self._addresses = False
        self._may_be_sections, self._has_twins = not decimal, False

    @property
    def has_decimal_commas(self) -> bool:
        commas, points = self._readings.get(",", {}), self._readings.get(".", {})
        has_commas, has_points = (
            any(spelling.scale and shape not in other for shape, spelling in own.items())
            for own, other in ((commas, points), (points, commas))
        )
        return has_commas and not has_points and not self._may_be_lists(commas)

    def _may_be_lists(self, commas: Mapping[str, Spelling]) -> bool:
        """In a comma-separated file, `1,2` is as likely two numbers as one."""
        if self._separator != "," or self._given or {spelling.scale for spelling in commas.values()} == {2}:
            return False
        return not any(spelling.group or spelling.negative or spelling.sign for spelling in commas.values())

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

    def why_text(self, target: Target, shapes: Collection[str]) -> str:
        """Completes "because …" if, as numbers, two of the values could become one. Otherwise empty."""
        if target.is_key and not all(map(_WHOLE.fullmatch, shapes)):
            return "it is a key with more than plain whole numbers"
        return "it spells one number in two ways, as in 1.1 and 1.10" if self._has_twins else ""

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

    def plan(self, target: Target, counts: Mapping[str, int], commas_elsewhere: bool) -> Plan:
        usable = {mark: self._usable(mark, counts, target) for mark in self._readings}
        coverage = {mark: sum(counts[shape] for shape in usable[mark]) for mark in usable}
        likely = [mark for mark in usable if coverage[mark] == max(coverage.values())]
        remembered = target.note.decimal if self._remembers and not self._given else None
        chosen = target.choose(likely, remembered)
        mark = chosen or likely[0]
        continental = commas_elsewhere or self._separator == ";" or remembered in (",", MIXED)
        currency = _currency(target, usable[mark], counts)
        question = None if chosen else _open_mark(usable, continental)
        spellings = self._readable(target, usable[mark], mark, currency, continental)
        question = self._damage(target, spellings) or question

        kind = target.type
        if kind is None or not target.declared:
            kind = self._extent.type_for([*spellings.values(), Spelling(0, _CENTS if currency else 0)], kind)
        note = replace(target.note, currency=currency)
        is_disputed = any(shape not in usable[mark] for found in usable.values() for shape in found)
        if self._remembers and not is_disputed and any("." in shape or "," in shape for shape in spellings):
            note = replace(note, decimal=remember(remembered, mark))
        misfits = sum(count for shape, count in counts.items() if shape not in spellings)
        if types.is_floating(kind):
            spellings |= dict.fromkeys(NOT_A_NUMBER, Spelling(0, 0))
        if not misfits and all(spelling.plain for spelling in spellings.values()):
            read = partial(cast_numbers, kind=kind, measured=not target.declared)
        else:
            read = partial(read_numbers, spellings=spellings, decimal=mark, kind=kind)
        return Plan(kind, read, misfits=misfits, is_checked=is_exact(kind), note=note, question=question)

    def _readable(
        self, target: Target, spellings: Mapping[str, Spelling], mark: str, currency: str | None, continental: bool
    ) -> dict[str, Spelling]:
        """Leaves out what would take a guess: another currency, a percentage, and what may be a code or a list."""
        if target.declared:
            return {shape: s for shape, s in spellings.items() if currency == MIXED or s.sign in ("", "%", currency)}
        codes = set() if currency else self._codes(target, spellings, mark, continental)
        return {shape: s for shape, s in spellings.items() if s.sign in ("", currency) and shape not in codes}

    def _damage(self, target: Target, spellings: Mapping[str, Spelling]) -> Question | None:
        problem = (
            "looks like a long number whose last digits a spreadsheet has dropped. Export the file again with the "
            "column as text. If the number is exact, declare the column as double or as a decimal of 38 digits."
        )
        return Question(problem, shapes) if (shapes := self._shortened(target, spellings)) else None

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

    def _codes(self, target: Target, spellings: Mapping[str, Spelling], mark: str, continental: bool) -> set[str]:
        """The shapes that could as well be codes, like 555.123.456, or lists, like 1,2."""
        if target.note.decimal == mark and self._remembers:
            return set()  # Earlier values have shown that these are amounts.
        if not self._thousands and not any(spelling.scale for spelling in spellings.values()):
            groups = " " if continental or self._given else " ."
            return {shape for shape, spelling in spellings.items() if spelling.group and spelling.group in groups}
        is_whole = target.type is None or types.is_integer(target.type)
        are_lists = mark == "," and is_whole and self._may_be_lists(spellings)
        return {shape for shape in spellings if "," in shape} if are_lists else set()


def _currency(target: Target, spellings: Mapping[str, Spelling], counts: Mapping[str, int]) -> str | None:
    """The sign that the column's values may have. One that already holds plain numbers gains none unless declared."""
    signs: Counter[str] = Counter()
    for shape, spelling in spellings.items():
        if spelling.sign not in ("", "%"):
            signs[spelling.sign] += counts[shape]
    if target.note.currency or not signs or not (target.declared or target.type is None):
        return target.note.currency
    return MIXED if target.declared and len(signs) > 1 else signs.most_common(1)[0][0]


def _open_mark(usable: Mapping[str, Mapping[str, Spelling]], continental: bool) -> Question | None:
    """For values that read as well with a decimal point as with a decimal comma."""
    shapes = {shape for shape in usable["."] if "," in shape or ("." in shape and continental)}
    if not shapes or usable["."].keys() != usable[","].keys():
        return None
    answers = {mark: (mark,) for mark in (",." if continental else ".,")}
    return Question("could have a decimal mark or a thousands mark.", shapes, "decimal", answers)
