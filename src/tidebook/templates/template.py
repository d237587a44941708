"""The base class of templates."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar

from tidebook.errors import Failure
from tidebook.templates.evaluate import evaluate
from tidebook.templates.scope import Scope
from tidebook.templates.syntax import Slot, split
from tidebook.templates.tree import paths
from tidebook.templates.values import Value, as_text

HOLE = "\0"
"""Stands for a slot while the text around it is parsed. No script, query, URL or path can hold this character."""


class Template:
    """Text with `${…}` slots. A subclass escapes their values for one kind of place.

    Bad source raises ValueError, and a template that cannot be rendered raises Failure.
    """

    modifiers: ClassVar[tuple[str, ...]] = ("raw",)

    def __init__(self, source: str) -> None:
        if HOLE in source:
            raise ValueError("The text holds a NUL character. Remove it.")
        self.source = source
        self.parts = split(source)
        for slot in self.slots:
            if slot.modifier and slot.modifier not in self.modifiers:
                raise ValueError(
                    f"In `{slot.source}`: `.{slot.modifier}` works only in SQL. "
                    f"For a field of that name, write `['{slot.modifier}']`."
                )

    @cached_property
    def slots(self) -> list[Slot]:
        return [part for part in self.parts if isinstance(part, Slot)]

    @cached_property
    def names(self) -> frozenset[tuple[str, ...]]:
        """Each name that must be defined, with the fields that directly follow it."""
        return frozenset(name for slot in self.slots for name, optional in paths(slot.node) if not optional)

    @cached_property
    def all_names(self) -> frozenset[tuple[str, ...]]:
        """`names`, and also those that may be undefined because they stand to the left of a `?:`."""
        return frozenset(name for slot in self.slots for name, _ in paths(slot.node))

    @cached_property
    def optional_names(self) -> frozenset[tuple[str, ...]]:
        """The names that are used only to the left of a `?:`."""
        return self.all_names - self.names

    @cached_property
    def is_constant(self) -> bool:
        return not self.slots

    @cached_property
    def ciphertexts(self) -> tuple[str, ...]:
        return tuple(str(slot.node.value) for slot in self.slots if slot.node.kind == "encrypted")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (other.source, other.parts) == (self.source, self.parts)

    def __hash__(self) -> int:
        return hash((type(self), self.source))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.source!r})"

    def _outline(self, scope: Scope | None) -> tuple[str, list[Slot]]:
        """The text with a HOLE for each slot that needs escaping, and those slots.

        Raw values are put in first, since a quote in one changes where the others stand. With no scope, a word
        takes their place.
        """
        pieces, slots = [], []
        for part in self.parts:
            if isinstance(part, str):
                pieces.append(part)
            elif part.modifier == "raw":
                pieces.append(nul_free_text(part, scope) if scope else "raw")
            else:
                pieces.append(HOLE)
                slots.append(part)
        return "".join(pieces), slots


@contextmanager
def rendering(slot: Slot, scope: Scope) -> Iterator[None]:
    """Turn a ValueError into a Failure that names the expression and shows no secret."""
    try:
        yield
    except (ValueError, ArithmeticError, RecursionError) as error:
        reason = str(error) if isinstance(error, ValueError) else "the result is out of range."
        raise Failure(f"Cannot render `{slot.source}`: {scope.secrets.mask(reason)}") from None


def slot_value(slot: Slot, scope: Scope) -> Value:
    with rendering(slot, scope):
        return evaluate(slot.node, scope)


def slot_text(slot: Slot, scope: Scope) -> str:
    with rendering(slot, scope):
        return as_text(evaluate(slot.node, scope))


def nul_free_text(slot: Slot, scope: Scope) -> str:
    text = slot_text(slot, scope)
    if HOLE in text:
        raise Failure(f"Cannot render `{slot.source}`: the value holds a NUL character, which is not allowed here.")
    return text
