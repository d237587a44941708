"""The type of a column of text cells, judged by all of them."""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.connectors.rows.arrays import among, present, text, without
from tidebook.connectors.rows.batches import TextStyle
from tidebook.connectors.rows.date_column import DateColumn
from tidebook.connectors.rows.dates import DAY_FIRST, match_date
from tidebook.connectors.rows.number_column import NumberColumn
from tidebook.connectors.rows.numbers import spell
from tidebook.connectors.rows.plans import Plan, Target, nothing
from tidebook.connectors.rows.scalars import read_booleans, reader_for
from tidebook.connectors.rows.shapes import SPACES, count_shapes, is_marker
from tidebook.connectors.rows.types import is_moment, is_number, takes_markers

_HEAD = 64
"""Real text shows itself within so many cells, and then the rest need no look."""
_MANY_WORDS = 12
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
        values = self._blank(values, self._nulls)
        if self._target.type == pa.string():
            self._is_text = bool(present(values))
        elif self._target.declared or self._shapes or not self._shows_text(count_shapes(values.slice(0, _HEAD))):
            self._count(values)
        else:
            self._is_text = True

    def _count(self, values: pa.Array) -> None:
        shapes = count_shapes(values)
        if len(self._shapes) + len(shapes) > _MOST_SHAPES:
            self._is_text = not self._target.declared and len(self._shapes.keys() | shapes.keys()) > _MOST_SHAPES
            if self._is_text:
                return
        if self._target.declared:  # Whatever else there is will be rejected, and need not be remembered.
            shapes = Counter(
                {s: n for s, n in shapes.items() if len(self._shapes) < _MOST_SHAPES or is_marker(s) or not _is_word(s)}
            )
        self._shapes.update(shapes)
        short = [shape for shape in shapes if len(shape) <= _LONGEST_VALUE]
        self._numbers.observe(values, short)
        self._dates.observe(self._blank(values, [shape for shape in short if is_marker(shape)]), short)
        self._is_text = not self._target.declared and self._shows_text(self._shapes)

    def _shows_text(self, shapes: Counter[str]) -> bool:
        if len(shapes) <= _MANY_WORDS:
            return False
        words = [count for shape, count in shapes.items() if _is_word(shape) and not self._dates.matches(shape)]
        return len(words) > _MANY_WORDS and 2 * sum(words) > shapes.total()

    def plan(self, known: pa.DataType | None, commas_elsewhere: bool) -> Plan:
        target = self._target._replace(type=known)
        if not self._shapes and not self._is_text:
            return Plan(
                known if target.declared else pa.null(),
                nothing(known if target.declared else pa.null()),
                partial(self._blank, nulls=self._nulls),
            )
        markers = [shape for shape in self._shapes if is_marker(shape)]
        values = Counter({shape: count for shape, count in self._shapes.items() if shape not in markers})
        plan = (
            self._infer(target, values, commas_elsewhere)
            if known is None
            else self._fit(target, values, commas_elsewhere)
        )
        if not takes_markers(plan.type):
            markers = []
        elif plan.type == pa.float64() and known is not None:
            markers = [marker for marker in markers if marker != "NaN" and marker != "nan"]
        return plan._replace(blank=partial(self._blank, nulls=(*self._nulls, *markers)))

    def _fit(self, target: Target, values: Counter[str], commas_elsewhere: bool) -> Plan:
        if is_number(target.type):
            return self._numbers.plan(target, values, commas_elsewhere, target.drift)
        if is_moment(target.type):
            return self._dates.plan(target, target.drift)
        return Plan(target.type, reader_for(target.type, lenient=target.declared), advice=target.drift)

    def _infer(self, target: Target, values: Counter[str], commas_elsewhere: bool) -> Plan:
        if self._is_text or not values:
            return Plan(pa.string())
        dates = self._dates.credible_shapes(values)
        kinds = {
            "dates": dates,
            "numbers": self._numbers.credible_shapes(values.keys() - dates),
            "true and false": {shape for shape in values if shape.strip(SPACES).lower() in ("true", "false")},
        }
        kind, shapes = max(kinds.items(), key=lambda item: sum(values[shape] for shape in item[1]))
        others = Counter({shape: count for shape, count in values.items() if shape not in shapes})
        codes_are_usual = kind == "numbers" and self._numbers.are_bare_integers(shapes)
        if not shapes or not _are_strays(others, values.total() - others.total(), codes_are_usual):
            return Plan(pa.string())
        advice = (
            f"stands among {kind}. If it means null, list it in `nulls` under `from`. Otherwise declare the column in "
            f"`columns`: as text to keep such values, or with its type to reject their rows."
        )
        if kind == "numbers":
            return self._numbers.plan(target, values, commas_elsewhere, advice)
        if kind == "dates":
            return self._dates.plan(target, advice)
        return Plan(pa.bool_(), read_booleans, advice=advice)

    @staticmethod
    def _blank(values: pa.Array, nulls: Collection[str]) -> pa.Array:
        if not nulls:
            return values
        mask = pc.equal(values, text(*nulls)) if len(nulls) == 1 else among(values, nulls)
        return without(values, mask)


def _is_word(shape: str) -> bool:
    return len(shape) > _LONGEST_VALUE or _is_short_word(shape)


@lru_cache(maxsize=4096)
def _is_short_word(shape: str) -> bool:
    if "9" not in shape and "0" not in shape:
        return not is_marker(shape)
    return not (spell(shape, ".") or spell(shape, ",") or match_date(shape, DAY_FIRST))


def _are_strays(others: Counter[str], fitting: int, codes_are_usual: bool) -> bool:
    """Whether the cells that do not fit a type look like slips in such a column, rather than like a column of text."""
    if all(_STAND_IN.fullmatch(shape.strip(SPACES)) for shape in others):
        return True
    if codes_are_usual and any(re.search("[09]", shape) for shape in others):
        return False
    return fitting > others.total() and (len(others) <= 2 or fitting >= 10 * others.total())
