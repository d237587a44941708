"""How a column of text spells its numbers: the decimal mark, thousands marks and signs."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tidebook.config.shaping import MAX_PRECISION
from tidebook.connectors.rows.arrays import any_of
from tidebook.connectors.rows.batches import TextStyle
from tidebook.connectors.rows.numbers import Extent, Spelling, cast_numbers, read_numbers, spell
from tidebook.connectors.rows.plans import Plan, Target
from tidebook.connectors.rows.types import type_name

NOT_A_NUMBER = ("NaN", "nan")

_IP_ADDRESS = r"^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)(\.|$)){4}$"


class NumberColumn:
    def __init__(self, style: TextStyle) -> None:
        self._thousands = style.thousands
        decimal = style.decimal or {",": ".", ".": ","}.get(style.thousands or "")
        self._given = bool(decimal)
        self._readings: dict[str, dict[str, Spelling]] = {mark: {} for mark in decimal or ".,"}
        self._extent = Extent()
        self._addresses = False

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
        return {shape: s for shape, s in found.items() if not s.padded and (company or not s.code_like)}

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
                advice = f"has more digits than {type_name(kind)} holds. Declare the column as text in `columns`."
        spellings = {shape: spelling for shape, spelling in spellings.items() if shape not in doubtful}
        if types.is_floating(kind):
            spellings |= dict.fromkeys(NOT_A_NUMBER, Spelling(0, 0))
        if counts.keys() <= spellings.keys() and all(spelling.plain for spelling in spellings.values()):
            read = partial(cast_numbers, kind=kind, measured=not target.declared)
        else:
            read = partial(read_numbers, spellings=spellings, decimal=mark, kind=kind)
        signs = "".join({spelling.sign for spelling in spellings.values()})
        remark = f"is in {signs}, and loads as numbers without that sign." if signs and target.type is None else ""
        return Plan(kind, read, advice=doubt or advice, doubt=bool(doubt), remark="" if doubt else remark)

    def _doubts(
        self, target: Target, usable: dict[str, dict[str, Spelling]], mark: str, commas_elsewhere: bool
    ) -> tuple[set[str], str]:
        """The shapes that could mean two things, and what would settle it."""
        spellings = usable[mark]
        if not self._given and usable["."].keys() == usable[","].keys():
            twofold = {shape for shape in spellings if "," in shape or ("." in shape and commas_elsewhere)}
            if twofold:
                return twofold, (
                    'could have a decimal mark or a thousands mark. Set `decimal: ","` or `decimal: "."` under `from`, '
                    "or declare the column as text in `columns`."
                )
        if target.declared:
            return set(), ""
        signs = sorted({spelling.sign for spelling in spellings.values()} - {""})
        if "%" in signs:
            return {shape for shape, spelling in spellings.items() if spelling.sign == "%"}, (
                "is a percentage, which could be stored as that number or as a hundredth of it. Declare the column in "
                "`columns`: as a decimal for the number before the sign, or as text."
            )
        if len(signs) > 1:
            return {shape for shape, spelling in spellings.items() if spelling.sign == signs[-1]}, (
                f"is in another currency than some ({signs[0]}). Declare the column as text in `columns`, "
                "and take it apart with `derive`."
            )
        spaced = {shape for shape, spelling in spellings.items() if spelling.group == " "}
        if spaced and not (self._thousands or signs or any(spelling.scale for spelling in spellings.values())):
            return spaced, (
                'could be a number or a code. Set `thousands: " "` under `from`, '
                "or declare the column as text in `columns`."
            )
        return set(), ""
