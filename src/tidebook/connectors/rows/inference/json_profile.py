"""The type of a column of raw JSON values, judged by all of them."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.config.shaping import MAX_PRECISION
from tidebook.connectors.rows.arrays import among, present, without
from tidebook.connectors.rows.inference.dates import ISO, DateProfile, read_dates
from tidebook.connectors.rows.inference.numbers import Extent, Spelling, cast_numbers, read_numbers, spell, too_long
from tidebook.connectors.rows.inference.plans import Plan, Target
from tidebook.connectors.rows.inference.scalars import as_json, read_booleans, reader_for
from tidebook.connectors.rows.inference.shapes import count_shapes
from tidebook.connectors.rows.json_values import unquote
from tidebook.connectors.rows.types import JSON, common_type, is_moment, is_number, type_name

_KINDS = {b'"': "string", b"{": "nested", b"[": "nested", b"t": "boolean", b"f": "boolean"}


class JsonProfile:
    has_decimal_commas = False

    def __init__(self, target: Target) -> None:
        self._target = target
        self._kinds: set[str] = set()
        self._numbers: dict[str, Spelling] = {}
        self._odd_numbers = False
        self._extent = Extent()
        self._dates = DateProfile(ISO)
        self._strings = 0
        self._all_dates = target.type != pa.string()

    @property
    def _takes_all_as_text(self) -> bool:
        return self._target.type == pa.string() and (self._target.declared or self._target.is_secret)

    def observe(self, values: pa.Array) -> None:
        if not present(values) or (self._kinds and (self._target.type == JSON or self._takes_all_as_text)):
            return
        firsts = pc.binary_slice(values.view(pa.binary()), 0, 1)
        kinds = {_KINDS.get(first, "number") for first in pc.unique(firsts).drop_null().to_pylist()}
        self._kinds |= kinds
        if self._target.type in (JSON, pa.string()):
            return
        if self._target.type is None and (len(self._kinds) > 1 or "nested" in kinds):
            return
        if "number" in kinds:
            self._observe_numbers(
                values if len(kinds) == 1 else values.filter(pc.match_substring_regex(values, "^[-0-9]"))
            )
        if "string" in kinds and (self._all_dates or is_moment(self._target.type or pa.null())):
            self._observe_strings(values)

    def _observe_numbers(self, values: pa.Array) -> None:
        spellings = {shape: spell(shape, ".") for shape in count_shapes(values)}
        found = {shape: spelling for shape, spelling in spellings.items() if spelling}
        self._odd_numbers |= len(found) < len(spellings)
        self._numbers |= found
        self._extent.observe(values, found.values())

    def _observe_strings(self, values: pa.Array) -> None:
        first = values.drop_null()[0].as_py()
        if self._target.type is None and first != '""' and not (first[1:5].isdigit() and first[5:6] == "-"):
            self._all_dates = False
            return
        if not present(values := _without_empty(values)):
            return
        texts = unquote(values)
        self._strings += present(values)
        self._dates.observe(
            texts, [shape for shape in count_shapes(texts) if len(shape) < 40 and shape == shape.strip()]
        )
        self._all_dates = self._dates.valid == self._strings and len(self._dates.zones) == 1 and self._dates.fits

    def plan(self, known: pa.DataType | None, commas_elsewhere: bool) -> Plan:
        target = self._target._replace(type=known)
        if not self._kinds:
            return target.empty_plan
        kind = self._infer() if known is None else known
        # Objects would be JSON text beside bare strings. As json, they are refused by a column that is text.
        if kind == JSON or (kind == pa.string() and "nested" in self._kinds and not self._takes_all_as_text):
            return Plan(JSON, as_json)
        if kind == pa.string():
            return Plan(kind, unquote)
        advice = (
            f"does not fit {type_name(kind)}. Declare the column as text in `columns`."
            if known is None
            else target.drift
        )
        if is_number(kind):
            kind = self._extent.type_for([*self._numbers.values(), Spelling(0, 0)], known)
            if self._kinds == {"number"}:
                advice = too_long(kind)
            if self._kinds == {"number"} and not self._odd_numbers:
                return Plan(kind, partial(cast_numbers, kind=kind, measured=True), advice=advice)
            return Plan(kind, partial(read_numbers, spellings=self._numbers, decimal=".", kind=kind), advice=advice)
        if is_moment(kind):
            kind = (common_type(kind, self._dates.type) if self._dates.shapes else None) or kind
            read = partial(read_dates, profile=self._dates, shapes=self._dates.shapes, kind=kind)
            return Plan(kind, lambda values: read(unquote(values)), _without_empty, advice)
        if kind == pa.bool_():
            return Plan(kind, read_booleans, advice=advice)
        return Plan(kind, lambda values: reader_for(kind, lenient=False)(unquote(values)), advice=advice)

    def _infer(self) -> pa.DataType:
        if self._kinds == {"string"}:
            return self._dates.type if self._all_dates and self._strings else pa.string()
        if self._kinds == {"boolean"}:
            return pa.bool_()
        huge = any(s.whole > MAX_PRECISION and not s.scale and not s.exponent for s in self._numbers.values())
        return pa.int64() if self._kinds == {"number"} and not huge and not self._odd_numbers else JSON


def _without_empty(values: pa.Array) -> pa.Array:
    """Among times, an empty string means that there is none."""
    return without(values, among(values, ['""']))
