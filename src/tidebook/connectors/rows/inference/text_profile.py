"""The type of a column of text cells, judged by all of them."""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.connectors.rows.arrays import among, present, without
from tidebook.connectors.rows.batches import TextStyle
from tidebook.connectors.rows.inference.date_column import DateColumn
from tidebook.connectors.rows.inference.dates import DAY_FIRST, match_date
from tidebook.connectors.rows.inference.number_column import NOT_A_NUMBER, NumberColumn
from tidebook.connectors.rows.inference.numbers import spell
from tidebook.connectors.rows.inference.plans import Plan, Target
from tidebook.connectors.rows.inference.scalars import read_booleans, reader_for
from tidebook.connectors.rows.inference.shapes import SPACES, count_shapes, is_marker
from tidebook.connectors.rows.types import is_moment, is_number, takes_markers

_HEAD = 64
"""Real text shows itself within so many cells, and then the rest need no look."""
_MANY_WORDS = 12
_FEW = 10
"""Cells are few if there are so many others for each."""
_MOST_SHAPES = 2000
_LONGEST_VALUE = 400
_STAND_IN = re.compile(
    r"(grand |sub-?)?totals?:?|sum|unknown|missing|undefined|tb[acd]|n\.[ad]\.?|[-\u2013\u2014?.*]+|#[a-z/09]+[!?]",
    re.IGNORECASE,
)


class TextProfile:
    def __init__(self, target: Target, style: TextStyle, *, empty_is_null: bool = True) -> None:
        self._target = target
        self._nulls = ("", *style.nulls) if empty_is_null else style.nulls
        self._shapes: Counter[str] = Counter()
        self._numbers = NumberColumn(style)
        self._dates = DateColumn(style.date_format)
        self._is_text = False

    @property
    def has_decimal_commas(self) -> bool:
        return not self._is_text and self._numbers.has_decimal_commas

    def observe(self, values: pa.Array) -> None:
        if self._is_text:
            return
        values, known = _blank(self._nulls, values), self._target.type
        if known is not None and not takes_markers(known):
            self._is_text = bool(present(values))
        elif known is None and not self._shapes and self._shows_text(count_shapes(values.slice(0, _HEAD))):
            self._is_text = True
        else:
            self._count(values)

    def _count(self, values: pa.Array) -> None:
        shapes = count_shapes(values)
        short = [shape for shape in shapes if len(shape) <= _LONGEST_VALUE]
        self._numbers.observe(values, short)
        self._dates.observe(_blank(list(filter(is_marker, short)), values), short)
        if self._target.declared and len(self._shapes) > _MOST_SHAPES:
            # Words will be rejected whatever they are, and remembering all of them would take memory without end.
            shapes = Counter({shape: count for shape, count in shapes.items() if not self._is_word(shape)})
        self._shapes.update(shapes)
        self._is_text = not self._target.declared and self._shows_text(self._shapes)

    def _shows_text(self, shapes: Counter[str]) -> bool:
        words = [count for shape, count in shapes.items() if self._is_word(shape)]
        return len(words) > _MOST_SHAPES or (len(words) > _MANY_WORDS and 2 * sum(words) > shapes.total())

    def _is_word(self, shape: str) -> bool:
        return len(shape) > _LONGEST_VALUE or (_has_no_type(shape) and not self._dates.matches(shape))

    def plan(self, known: pa.DataType | None, commas_elsewhere: bool) -> Plan:
        target = self._target._replace(type=known)
        markers = list(filter(is_marker, self._shapes))
        counts = Counter({shape: count for shape, count in self._shapes.items() if shape not in markers})
        if not self._shapes and not self._is_text:
            plan = target.empty_plan
        elif known is None:
            plan = self._infer(target, counts, commas_elsewhere)
        else:
            plan = self._fit(target, counts, commas_elsewhere)
        if not takes_markers(plan.type):
            markers = []
        elif known is not None and pa.types.is_floating(known):
            markers = [marker for marker in markers if marker not in NOT_A_NUMBER]
        return plan._replace(blank=partial(_blank, (*self._nulls, *markers)))

    def _fit(self, target: Target, counts: Counter[str], commas_elsewhere: bool) -> Plan:
        if is_number(target.type):
            return self._numbers.plan(target, counts, commas_elsewhere, target.drift)
        if is_moment(target.type):
            return self._dates.plan(target, target.drift)
        return Plan(target.type, reader_for(target.type, lenient=target.declared), advice=target.drift)

    def _infer(self, target: Target, counts: Counter[str], commas_elsewhere: bool) -> Plan:
        dates = self._dates.credible_shapes(counts)
        kinds = {
            "dates": dates,
            "numbers": self._numbers.credible_shapes(counts.keys() - dates),
            "true and false": {shape for shape in counts if shape.strip(SPACES).lower() in ("true", "false")},
        }
        kind, shapes = max(kinds.items(), key=lambda item: sum(counts[shape] for shape in item[1]))
        others = Counter({shape: count for shape, count in counts.items() if shape not in shapes})
        fitting = counts.total() - others.total()
        integers = kind == "numbers" and all(shape.strip(SPACES).isdigit() for shape in shapes)
        if self._is_text or not fitting or not _are_strays(others, fitting, among_integers=integers):
            surprising = fitting > _FEW * others.total() and not any(shape.isdigit() for shape in others)
            remark = f"is mostly {kind}, but loads as text because of the rest. To reject those, declare its type."
            return Plan(pa.string(), remark=remark if surprising else "")
        if kind == "numbers" and (why := self._numbers.why_text(target, shapes)):
            return Plan(pa.string(), remark=f"{why}, so it loads as text. For numbers, declare its type in `columns`.")
        advice = (
            f"stands among {kind}. If it means null, list it in `nulls` under `from`. Otherwise declare the column in "
            "`columns`: as text to keep such values, or with its type to reject their rows."
        )
        if kind == "numbers":
            return self._numbers.plan(target, counts, commas_elsewhere, advice)
        if kind == "dates":
            return self._dates.plan(target, advice)
        return Plan(pa.bool_(), read_booleans, advice=advice)


def _blank(nulls: Collection[str], values: pa.Array) -> pa.Array:
    if len(nulls) == 1 and "" in nulls:  # The usual case, and lengths are ten times quicker to compare.
        lengths = pc.binary_length(values)
        return values if pc.min(lengths).as_py() else without(values, pc.equal(lengths, pa.scalar(0, pa.int32())))
    return without(values, among(values, nulls)) if nulls else values


@lru_cache(maxsize=4096)
def _has_no_type(shape: str) -> bool:
    if "9" not in shape and "0" not in shape:
        return not is_marker(shape)
    return not (spell(shape, ".") or spell(shape, ",") or match_date(shape, DAY_FIRST))


def _are_strays(others: Counter[str], fitting: int, *, among_integers: bool) -> bool:
    """Whether the cells that do not fit a type look like slips in such a column, rather than like a column of text."""
    if all(_STAND_IN.fullmatch(shape.strip(SPACES)) for shape in others):
        return True
    if among_integers and any(re.search("[09]", shape) for shape in others):
        return False  # As in 12, 14, 14a.
    return fitting > others.total() and (len(others) <= 2 or fitting >= _FEW * others.total())
