"""Templates that need no escaping: plain text, credentials, headers and JSON bodies."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Self, TypeAlias

from tidebook.errors import Failure
from tidebook.templates.scope import Scope
from tidebook.templates.syntax import Slot
from tidebook.templates.template import Template, slot_text, slot_value
from tidebook.templates.values import Time, Value

_BREAK = re.compile(r"[\r\n\0]")


class Text(Template):
    """Plain text."""

    @classmethod
    def literal(cls, text: str) -> Self:
        """A constant, in which `${` and `ENC(` mean nothing."""
        template = cls("")
        template.source, template.parts = text, (text,) if text else ()
        return template

    def render(self, scope: Scope) -> str:
        return "".join(part if isinstance(part, str) else slot_text(part, scope) for part in self.parts)

    def value(self, scope: Scope) -> Value:
        """Like `render`, but a lone expression keeps its type."""
        match self.parts:
            case (Slot() as slot,):
                return slot_value(slot, scope)
        return self.render(scope)


class Credential(Text):
    """Text that is masked once it is rendered, wherever it came from."""

    def render(self, scope: Scope) -> str:
        text = super().render(scope)
        scope.secrets.add(text)
        return text

    def value(self, scope: Scope) -> Value:
        return self.render(scope)


class Header(Template):
    """The value of an HTTP or mail header, which cannot hold a line break."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        if any(isinstance(part, str) and _BREAK.search(part) for part in self.parts):
            raise ValueError("A header cannot hold a line break. Write it on one line, or fold it with `>-`.")

    def render(self, scope: Scope) -> str:
        return "".join(part if isinstance(part, str) else _one_line(part, scope) for part in self.parts)


def _one_line(slot: Slot, scope: Scope) -> str:
    text = slot_text(slot, scope)
    if _BREAK.search(text):
        raise Failure(
            f"Cannot render `{slot.source}`: a header cannot hold a line break or NUL. "
            "If the value ends in a line break, add `.trim()`."
        )
    return text


JsonTree: TypeAlias = "Mapping[str, JsonTree] | Sequence[JsonTree] | Text | bool | int | Decimal | None"


def render_json(tree: object, scope: Scope) -> Value:
    """Render each Text of a `JsonTree`. Times become text, so the result is ready for a JSON encoder."""
    match tree:
        case Text():
            return render_json(tree.value(scope), scope)
        case Time():
            return str(tree)
        case None | bool() | int() | Decimal() | float() | str():
            return tree
        case Mapping():
            return {
                key.render(scope) if isinstance(key, Text) else key: render_json(item, scope)
                for key, item in tree.items()
            }
        case Sequence():
            return [render_json(item, scope) for item in tree]
    raise TypeError(f"A JSON body cannot hold a {type(tree).__name__}.")
