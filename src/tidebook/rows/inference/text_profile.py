"""The type of a column of text cells. A new column gets one if all its values prove it, and else stays text."""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache, partial
from typing import Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.rows.arrays import among, present, without
from tidebook.rows.batches import TextStyle
from tidebook.rows.column_history import MIXED
from tidebook.rows.inference.conversion import Fallback, Plan, Step, Suggestion, Target
from tidebook.rows.inference.date_column import DateColumn
from tidebook.rows.inference.dates import CLEAR, ORDERS, match_date
from tidebook.rows.inference.number_column import NOT_A_NUMBER, NumberColumn
from tidebook.rows.inference.numbers import spell
from tidebook.rows.inference.patterns import count_shapes, is_marker, shapes_of
from tidebook.rows.inference.scalars import is_boolean, reader_for
from tidebook.rows.types import is_moment, is_number, takes_markers

Family: TypeAlias = Literal["date", "number", "boolean"]

_HEAD = 64
"""Real text shows itself within so many cells, and then the rest need no look."""
_MANY_WORDS = 12
_MOST_SHAPES = 2000
_LONGEST_VALUE = 400
_TOO_MANY = "(other words)"
"""Stands for the shapes that there was no room to remember."""


class TextProfile:
    def __init__(self, target: Target, style: TextStyle, *, empty_is_null: bool = True) -> None:
        self._target = target
        self._nulls = ("", *style.nulls) if empty_is_null else style.nulls
        self._shapes: Counter[str] = Counter()
        self._numbers = NumberColumn(style)
        self._dates = DateColumn(style)
        self._is_text = False
        self._may_be_text = target.type is None and target.former is None

    @property
    def has_decimal_commas(self) -> bool:
        return not self._is_text and self._numbers.has_decimal_commas

    def observe(self, values: pa.Array) -> None:
        if self._is_text:
            return
        values, known = _blank(self._nulls, values), self._target.type
        if known is not None and not takes_markers(known):
            self._is_text = bool(present(values))
        elif not self._shapes and self._may_be_text and self._shows_text(count_shapes(values.slice(0, _HEAD))):
            self._is_text = True
        else:
            self._count(values)

    def _count(self, values: pa.Array) -> None:
        shapes = count_shapes(values)
        short = [shape for shape in shapes if len(shape) <= _LONGEST_VALUE]
        self._numbers.observe(values, short)
        markers = list(filter(is_marker, short))
        self._dates.observe(_blank(markers, values), [shape for shape in short if shape not in markers])
        if len(self._shapes) > _MOST_SHAPES:
            # Words fit no type whatever they are, and remembering all of them would take memory without end.
            self._shapes[_TOO_MANY] += sum(shapes.pop(shape) for shape in list(shapes) if self._is_word(shape))
        self._shapes += shapes
        self._is_text = self._may_be_text and self._shows_text(self._shapes)

    def _shows_text(self, shapes: Counter[str]) -> bool:
        words = [count for shape, count in shapes.items() if self._is_word(shape)]
        return len(words) > _MANY_WORDS and 2 * sum(words) > shapes.total()

    def _is_word(self, shape: str) -> bool:
        return len(shape) > _LONGEST_VALUE or (_has_no_type(shape) and not self._dates.matches(shape))

    def plan(self, target: Target, commas_elsewhere: bool) -> Plan:
        if not self._shapes and not self._is_text:
            plan = target.empty_plan
        elif target.type is None:
            plan = self._infer(target, commas_elsewhere)
        elif family := _family(target.type):
            plan = self._plan_as(family, target, commas_elsewhere)
        else:
            read = reader_for(target.type, lenient=target.declared)
            plan = Plan(target.type, read, is_checked=target.type == pa.string(), note=target.note)
        if plan.question:
            find = partial(_have_shapes, plan.question.shapes)
            plan = plan._replace(find=find, read=partial(_read_except, find, plan.read))
        return self._with_nulls(plan, target)

    def _with_nulls(self, plan: Plan, target: Target) -> Plan:
        markers = list(filter(is_marker, self._shapes)) if takes_markers(plan.type) else []
        if target.type is not None and pa.types.is_floating(target.type):
            markers = [marker for marker in markers if marker not in NOT_A_NUMBER]
        return plan._replace(blank=partial(_blank, (*self._nulls, *markers)))

    def _counts(self) -> Counter[str]:
        return Counter({shape: count for shape, count in self._shapes.items() if not is_marker(shape)})

    def _plan_as(self, family: Family, target: Target, commas_elsewhere: bool) -> Plan:
        counts = self._counts()
        if family == "number":
            return self._numbers.plan(target, counts, commas_elsewhere)
        if family == "date":
            return self._dates.plan(target, counts)
        misfits = sum(count for shape, count in counts.items() if not is_boolean(shape, lenient=target.declared))
        return Plan(pa.bool_(), reader_for(pa.bool_(), lenient=target.declared), misfits=misfits, note=target.note)

    def _infer(self, target: Target, commas_elsewhere: bool) -> Plan:
        text, counts = Plan(pa.string(), note=target.note), self._counts()
        family, shapes = self._likely_family(counts)
        if self._is_text or not shapes:
            return text
        plan = self._plan_as(family, target, commas_elsewhere)
        if plan.question and not plan.question.setting:
            return plan  # Digits are lost, and text would not bring them back.
        find = self._with_nulls(plan, target).find_misfits
        if plan.misfits or len(shapes) < len(counts):
            if not _looks_typed(family, shapes, counts):
                return text
            reason = f"{{value}} is not a {family} like the others"
            if plan.misfits >= counts.total():
                reason = f"{{value}} cannot be read as a {family} without a guess"
        elif not (reason := self._numbers.why_text(target, shapes) if family == "number" else ""):
            return plan
        fallback = Fallback(reason, self.suggestion(family, target, commas_elsewhere))
        return text._replace(fallback=fallback, find=find if plan.misfits else None)

    def _likely_family(self, counts: Counter[str]) -> tuple[Family, set[str]]:
        """The one that the most values look like, with their shapes."""
        dates = self._dates.credible_shapes(counts)
        families: dict[Family, set[str]] = {
            "date": dates,
            "number": self._numbers.credible_shapes(counts.keys() - dates),
            "boolean": {shape for shape in counts if is_boolean(shape, lenient=False)},
        }
        return max(families.items(), key=lambda item: sum(counts[shape] for shape in item[1]))

    def suggestion(self, family: Family, target: Target, commas_elsewhere: bool) -> Suggestion:
        """What it would take to load the column as declared, which reads more spellings."""
        plan = self._plan_as(family, target._replace(type=None, declared=True), commas_elsewhere)
        words = {shape: count for shape, count in self._counts().items() if _could_mean_null(shape, family)}
        remark = ""
        if family == "number" and any("%" in shape for shape in self._shapes):
            remark = "12% is then read as 12."
        elif plan.note.currency == MIXED:
            remark = "That leaves out the currency signs, though they differ."
        return Suggestion(plan.type, words, plan.misfits, plan.question, remark)


def _family(kind: pa.DataType) -> Family | None:
    return "number" if is_number(kind) else "date" if is_moment(kind) else "boolean" if kind == pa.bool_() else None


def _looks_typed(family: Family, shapes: Collection[str], counts: Counter[str]) -> bool:
    """Whether the user may have expected a type. This decides only on the notice: the column is text either way."""
    if family == "number" and all(shape.isdigit() for shape in counts):
        return False  # Codes, such as 00742.
    others = counts.keys() - shapes
    is_sparse = len(others) <= 2 and all(_could_mean_null(shape, family) for shape in others)
    return is_sparse or 3 * sum(counts[shape] for shape in shapes) >= counts.total()


def _could_mean_null(shape: str, family: Family) -> bool:
    """A shape with no digit is the very text of its cells, so `nulls` can list it."""
    if re.search("[09]", shape) or shape == _TOO_MANY:
        return False
    return not (is_boolean(shape, lenient=True) if family == "boolean" else family == "number" and spell(shape, "."))


def _have_shapes(shapes: Collection[str], values: pa.Array) -> pa.Array:
    return among(shapes_of(values), shapes)


def _read_except(find: Step, read: Step, values: pa.Array) -> pa.Array:
    return read(without(values, find(values)))


def _blank(nulls: Collection[str], values: pa.Array) -> pa.Array:
    if len(nulls) == 1 and "" in nulls:  # The usual case, and lengths are ten times quicker to compare.
        lengths = pc.binary_length(values)
        return values if pc.min(lengths).as_py() else without(values, pc.equal(lengths, pa.scalar(0, pa.int32())))
    return without(values, among(values, nulls)) if nulls else values


@lru_cache(maxsize=4096)
def _has_no_type(shape: str) -> bool:
    if "9" not in shape and "0" not in shape:
        return not (is_marker(shape) or is_boolean(shape, lenient=True) or spell(shape, "."))
    return not (spell(shape, ".") or spell(shape, ",") or match_date(shape, (*CLEAR, *ORDERS["day"])))
