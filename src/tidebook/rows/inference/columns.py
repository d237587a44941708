"""One column across all the batches of a unit, in whatever forms it comes."""

from collections.abc import Hashable
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tidebook.config.shaping import MAX_PRECISION
from tidebook.errors import Failure
from tidebook.rows.arrays import among, only, without
from tidebook.rows.batches import PLAIN, Form, TextStyle
from tidebook.rows.inference.conversion import Fallback, Plan, Question, Step, Suggestion, Target
from tidebook.rows.inference.json_profile import JsonProfile
from tidebook.rows.inference.scalars import as_json, as_text
from tidebook.rows.inference.text_profile import TextProfile
from tidebook.rows.json_values import to_json, unquote
from tidebook.rows.types import JSON, is_number, needs_value_check, standard, type_name, way_out, widen

_ZONED_NANOSECONDS = pa.timestamp("ns", "UTC")
_EXACT = TextStyle(decimal=".", remembers_mark=False)


class Profile(Protocol):
    """What has been seen of a column's values in one form."""

    @property
    def has_decimal_commas(self) -> bool: ...

    def observe(self, values: pa.Array) -> None: ...

    def plan(self, target: Target, commas_elsewhere: bool) -> Plan: ...


class Column:
    """Shown every value first, then settled, and then it reads them."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.type = target.type if target.declared else pa.null()
        self.note = target.note
        self.fallback: Fallback | None = None
        """Set if the column looks typed, and is loaded as it is written."""
        self._profiles: dict[Hashable, Profile] = {}
        self._plans: dict[Hashable, Plan] = {}
        self._is_inferred = target.type is None
        self._commas_elsewhere = False

    @property
    def has_decimal_commas(self) -> bool:
        return any(profile.has_decimal_commas for profile in self._profiles.values())

    @property
    def question(self) -> Question | None:
        return next((plan.question for plan in self._plans.values() if plan.question), None)

    @property
    def date_formats(self) -> set[str]:
        return {one for plan in self._plans.values() for one in plan.date_formats}

    @property
    def takes_all(self) -> bool:
        """Whether every value is known to fit."""
        return all(plan.takes_all for plan in self._plans.values())

    @property
    def is_unproved(self) -> bool:
        """A type was inferred, and only reading the values can show whether all of them fit it."""
        return self._is_inferred and not self.takes_all and not self.question

    @property
    def needs_example(self) -> bool:
        return self.is_unproved or any(plan.find for plan in self._plans.values())

    def observe(self, form: Form, style: TextStyle, values: pa.Array) -> None:
        key = _key(form, style, values)
        if key not in self._profiles:
            self._profiles[key] = self._profile(form, style, values.type)
            self._is_inferred &= form != "typed" or types.is_null(values.type)
        self._profiles[key].observe(self._without_nulls(form, values))

    def _profile(self, form: Form, style: TextStyle, kind: pa.DataType) -> Profile:
        target = self.target
        if form == "text":
            return TextProfile(target, style)
        if form == "json":
            if not target.declared or target.type in (JSON, pa.string()):
                return JsonProfile(target)
            return _JsonNumbers(target) if is_number(target.type) else _Respelled(target, unquote, target.style)
        if target.declared and _needs_text(kind, target.type):
            spell = _unquote_json if kind == JSON else as_text
            return _Respelled(target, spell, target.style if kind == pa.string() else _EXACT)
        if not target.declared and standard(kind) == _ZONED_NANOSECONDS:
            return _ZonedTimes(kind)
        return _Typed(kind, target.type if target.declared else standard(kind))

    def _without_nulls(self, form: Form, values: pa.Array) -> pa.Array:
        """Text has its `nulls` in its own style."""
        nulls = self.target.style.nulls
        return without(values, among(unquote(values), nulls)) if nulls and form == "json" else values

    def settle(self, commas_elsewhere: bool = False, *, stored_as_text: bool = False) -> None:
        self._commas_elsewhere = commas_elsewhere
        self._plan(self.target.type)
        if not self._is_inferred:
            return
        if stored_as_text and is_number(self.type):
            suggestion = Suggestion(self.type, question=self.question)
            self.fall_back(Fallback("its numbers are stored as text", suggestion))
        elif self.target.former and self.type in (pa.string(), JSON):
            self.fall_back(None)

    def fall_back(self, fallback: Fallback | None) -> None:
        """Give up the inferred type: for the one from before a rebuild, or else for the values as they are written."""
        is_json = all(isinstance(profile, JsonProfile) for profile in self._profiles.values())
        self._is_inferred = False
        self._plan(self.target.former or (JSON if is_json else pa.string()))
        self.fallback = None if self.target.former else fallback

    def _plan(self, known: pa.DataType | None) -> None:
        self.type, self.note = self.target.type if self.target.declared else pa.null(), self.target.note
        # Values that have a type go first, and steer those that have none.
        for key, profile in sorted(self._profiles.items(), key=lambda item: not isinstance(item[1], _Typed)):
            target = self.target._replace(type=known if types.is_null(self.type) else self.type, note=self.note)
            plan = self._plans[key] = profile.plan(target, self._commas_elsewhere)
            self.type, self.note = widen(self.target.name, self.type, plan.type), plan.note
        self.fallback = next((plan.fallback for plan in self._plans.values() if plan.fallback), None)

    def find(self, form: Form, style: TextStyle, values: pa.Array) -> pa.Array | None:
        """Marks the values that the question or the fallback is about, or that disprove the type."""
        plan = self._plans[_key(form, style, values)]
        find = plan.find_misfits if self.is_unproved else plan.find
        return find(self._without_nulls(form, values)) if find else None

    def read(self, form: Form, style: TextStyle, values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """The typed values, and which did not fit, if any."""
        typed, misfits = self._plans[_key(form, style, values)].apply(self._without_nulls(form, values))
        return convert(self.target.name, typed, self.type), misfits


def declared_column(target: Target, values: pa.Array) -> Column:
    """A column that is ready to read these typed values as the target's type."""
    column = Column(target)
    column.observe("typed", PLAIN, values)
    column.settle()
    return column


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
        typed = declared_column(Target(column, standard(to_type), declared=True), source).read("typed", PLAIN, source)[
            0
        ]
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

    def plan(self, target: Target, commas_elsewhere: bool) -> Plan:
        if self._kind == self._target:
            return Plan(self._target, note=target.note)
        if self._target == JSON:
            return Plan(JSON, lambda values: as_json(to_json(values)), note=target.note)
        return Plan(self._target, lambda values: values.cast(self._target), note=target.note)


class _ZonedTimes(_Typed):
    """Keeps nanoseconds only if a value has any. pandas writes that type for all times, and DuckDB 1.5 lacks it."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind, pa.timestamp("us", "UTC"))

    def observe(self, values: pa.Array) -> None:
        if pc.max(pc.nanosecond(values.view(pa.timestamp("ns")))).as_py():
            self._target = _ZONED_NANOSECONDS


class _Respelled:
    """Values that are written as text, to be read as a declared type."""

    has_decimal_commas = False

    def __init__(self, target: Target, spell: Step, style: TextStyle) -> None:
        self._spell = spell
        self._profile = TextProfile(target, style, empty_is_null=False)

    def observe(self, values: pa.Array) -> None:
        self._profile.observe(self._spell(values))

    def plan(self, target: Target, commas_elsewhere: bool) -> Plan:
        plan, spell = self._profile.plan(target, commas_elsewhere=False), self._spell

        def blank(values: pa.Array) -> pa.Array:
            # Bytes that have no spelling must count as not fitting, rather than as null.
            spelled = spell(values)
            return values.take(
                only(pa.arange(0, len(values)), pc.equal(plan.blank(spelled).is_null(), spelled.is_null()))
            )

        find = plan.find
        return plan._replace(
            blank=blank,
            read=lambda values: plan.read(spell(values)),
            find=find and (lambda values: find(spell(values))),
        )


class _JsonNumbers:
    """JSON values for a declared number. A number always has a decimal point, whatever mark the strings have."""

    has_decimal_commas = False

    def __init__(self, target: Target) -> None:
        self._numbers = _Respelled(target, lambda values: without(values, _are_strings(values)), _EXACT)
        self._strings = _Respelled(target, lambda values: unquote(only(values, _are_strings(values))), target.style)

    def observe(self, values: pa.Array) -> None:
        self._numbers.observe(values)
        self._strings.observe(values)

    def plan(self, target: Target, commas_elsewhere: bool) -> Plan:
        numbers, strings = (profile.plan(target, commas_elsewhere) for profile in (self._numbers, self._strings))
        return strings._replace(read=lambda values: pc.coalesce(numbers.read(values), strings.read(values)))


def _are_strings(values: pa.Array) -> pa.Array:
    return pc.starts_with(values, '"')
