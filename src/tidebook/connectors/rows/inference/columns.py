"""One column across all the batches of a unit, in whatever forms it comes."""

from collections.abc import Hashable
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tidebook.config.shaping import MAX_PRECISION
from tidebook.connectors.rows.arrays import only
from tidebook.connectors.rows.batches import PLAIN, Form, TextStyle
from tidebook.connectors.rows.inference.json_profile import JsonProfile
from tidebook.connectors.rows.inference.plans import Plan, Step, Target
from tidebook.connectors.rows.inference.scalars import as_json, as_text
from tidebook.connectors.rows.inference.text_profile import TextProfile
from tidebook.connectors.rows.json_values import to_json, unquote
from tidebook.connectors.rows.types import JSON, is_number, needs_value_check, standard, type_name, way_out, widen
from tidebook.errors import Failure

_EXACT = TextStyle(decimal=".")
_STORED_AS_TEXT = (
    "has numbers that are stored as text, so it loads as text. For numbers, declare its type in `columns`."
)


class Profile(Protocol):
    @property
    def has_decimal_commas(self) -> bool: ...

    def observe(self, values: pa.Array) -> None: ...

    def plan(self, known: pa.DataType | None, commas_elsewhere: bool) -> Plan: ...


class Column:
    """Shown every value first, then settled, and then it reads them."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.type = target.type if target.declared else pa.null()
        self._profiles: dict[Hashable, Profile] = {}
        self._plans: dict[Hashable, Plan] = {}

    @property
    def has_decimal_commas(self) -> bool:
        return any(profile.has_decimal_commas for profile in self._profiles.values())

    @property
    def remarks(self) -> list[str]:
        return [plan.remark for plan in self._plans.values() if plan.remark]

    def observe(self, form: Form, style: TextStyle, values: pa.Array) -> None:
        key = _key(form, style, values)
        if key not in self._profiles:
            self._profiles[key] = self._profile(form, style, values.type)
        self._profiles[key].observe(values)

    def _profile(self, form: Form, style: TextStyle, kind: pa.DataType) -> Profile:
        target = self.target
        if form == "text":
            return TextProfile(target, style)
        if form == "json":
            as_it_is = not target.declared or target.type in (JSON, pa.string())
            return JsonProfile(target) if as_it_is else _Respelled(target, unquote, PLAIN)
        if target.declared and _needs_text(kind, target.type):
            return _Respelled(
                target, _unquote_json if kind == JSON else as_text, PLAIN if kind == pa.string() else _EXACT
            )
        return _Typed(kind, target.type if target.declared else standard(kind))

    def settle(self, commas_elsewhere: bool = False, *, stored_as_text: bool = False) -> None:
        # Values that have a type go first, and steer those that have none.
        for key, profile in sorted(self._profiles.items(), key=lambda item: not isinstance(item[1], _Typed)):
            known = self.target.type if types.is_null(self.type) else self.type
            self._plans[key] = profile.plan(known, commas_elsewhere)
            if stored_as_text and known is None and is_number(self._plans[key].type):
                self._plans[key] = profile.plan(pa.string(), commas_elsewhere)._replace(remark=_STORED_AS_TEXT)
            self.type = widen(self.target.name, self.type, self._plans[key].type)

    def read(self, form: Form, style: TextStyle, values: pa.Array) -> tuple[pa.Array, pa.Array | None, Plan]:
        """The typed values, which did not fit if any, and the plan that says why."""
        plan = self._plans[_key(form, style, values)]
        typed, misfits = plan.apply(values)
        return convert(self.target.name, typed, self.type), misfits, plan


def read_declared(target: Target, values: pa.Array) -> tuple[pa.Array, pa.Array | None, Plan]:
    column = Column(target)
    column.observe("typed", PLAIN, values)
    column.settle()
    return column.read("typed", PLAIN, values)


def convert(column: str, array: pa.Array | pa.ChunkedArray, to_type: pa.DataType) -> pa.Array:
    """Raises Failure if any value would change."""
    if array.type == to_type:
        return array
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array([convert(column, chunk, to_type) for chunk in array.chunks], to_type)
    if array.null_count == len(array):
        return pa.nulls(len(array), to_type)
    source = standardize(array)
    try:
        typed = read_declared(Target(column, standard(to_type), declared=True), source)[0]
        if typed.null_count == source.null_count:
            return typed if typed.type == to_type else typed.cast(to_type)
        lost = source.filter(typed.is_null()).drop_null()
        example = f"the value `{str(as_text(lost[:1])[0])[:60]}`"
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        example = "a value"
    raise Failure(
        f"Column `{column}` cannot go from {type_name(array.type)} to {type_name(to_type)}, "
        f"because {example} would change. {way_out(column)}"
    )


def standardize(values: pa.Array) -> pa.Array:
    kind = standard(values.type)
    if kind == values.type:
        return values
    if types.is_dictionary(values.type):
        return standardize(values.dictionary).take(values.indices)
    if types.is_run_end_encoded(values.type):
        return standardize(pc.run_end_decode(values))
    if isinstance(values, pa.ExtensionArray):
        return as_json(values.storage.cast(pa.string())) if kind == JSON else values.storage.cast(kind)
    return values.cast(kind)


def is_too_wide(kind: pa.DataType) -> bool:
    """A decimal that no destination has. Its values may well fit one that they do have."""
    return bool(types.is_decimal(kind) and not 0 <= kind.scale <= kind.precision <= MAX_PRECISION)


def _unquote_json(values: pa.Array) -> pa.Array:
    return unquote(values.storage)


def _key(form: Form, style: TextStyle, values: pa.Array) -> Hashable:
    return str(values.type) if form == "typed" else (form, style)


def _needs_text(kind: pa.DataType, target: pa.DataType) -> bool:
    """Arrow's own casts round and truncate, so any that could lose something goes by way of text."""
    if kind == target or types.is_null(kind) or (types.is_nested(kind) and types.is_nested(target)):
        return False
    if target == JSON:
        return bool(kind == pa.string())
    if types.is_duration(kind) and types.is_duration(target):
        return False
    return target == pa.string() or needs_value_check(kind, target)


class _Typed:
    has_decimal_commas = False

    def __init__(self, kind: pa.DataType, target: pa.DataType) -> None:
        self._kind, self._target = kind, target

    def observe(self, values: pa.Array) -> None:
        pass

    def plan(self, known: pa.DataType | None, commas_elsewhere: bool) -> Plan:
        if self._kind == self._target:
            return Plan(self._target)
        if self._target == JSON:
            return Plan(JSON, lambda values: as_json(to_json(values)))
        return Plan(self._target, lambda values: values.cast(self._target))


class _Respelled:
    """Values that are written as text, to be read as a declared type."""

    has_decimal_commas = False

    def __init__(self, target: Target, spell: Step, style: TextStyle) -> None:
        self._spell = spell
        self._profile = TextProfile(target, style, empty_is_null=False)

    def observe(self, values: pa.Array) -> None:
        self._profile.observe(self._spell(values))

    def plan(self, known: pa.DataType | None, commas_elsewhere: bool) -> Plan:
        plan = self._profile.plan(known, commas_elsewhere=False)

        def blank(values: pa.Array) -> pa.Array:
            # Bytes that have no spelling must count as not fitting, rather than as null.
            spelled = self._spell(values)
            return values.take(
                only(pa.arange(0, len(values)), pc.equal(plan.blank(spelled).is_null(), spelled.is_null()))
            )

        return plan._replace(blank=blank, read=lambda values: plan.read(self._spell(values)))
