"""Bash scripts in which each value is one literal.

A value is never written into the script. It travels in an environment variable that the script refers to, so it is
on no command line, and a mistake about the quotes around it cannot make bash parse it.
"""

import re
import shlex
from typing import NamedTuple

from tidebook.errors import Failure
from tidebook.templates.scope import Scope
from tidebook.templates.shell_lexer import analyze_script
from tidebook.templates.shell_restrictions import Accepts, Place, Quoting
from tidebook.templates.syntax import Slot
from tidebook.templates.template import HOLE, Template, nul_free_text, rendering
from tidebook.templates.values import describe

_MAX_VALUE_BYTES = 131_000  # Linux limits one environment variable to 128 KiB.
_PLAIN = re.compile(r"(?!.*--)[\w.:+@/-]*|[0-9-]{10} [0-9:.]{8,15}")
_REFERENCES = {
    Quoting.BARE: '"${%s}"',
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.ANSI_C: "'\"${%s}\"$'",
    Quoting.DOUBLE: "${%s}",
    Quoting.HERE_DOCUMENT: "${%s}",
}


class Script(NamedTuple):
    """A rendered command. Run `bash -eo pipefail -c text` with `env` added. `shown` is only for logs."""

    text: str
    env: dict[str, str]
    shown: str


class _Parsed(NamedTuple):
    """A script as the text between its slots, and the place of each slot."""

    texts: list[str]
    holes: list[tuple[Slot, Place]]


class Shell(Template):
    """A bash script. Raises ValueError for a slot in a place where no value would be safe."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        for slot in self.slots:
            if re.fullmatch(r"\$\{[0-9]+\}", slot.source):
                raise ValueError(
                    f"`{slot.source}` would be just a number. For the shell's argument, write `${slot.source}`."
                )
        self._parsed = self._parse(None)

    def render(self, scope: Scope) -> Script:
        try:
            texts, holes = self._parse(scope) if any(slot.modifier for slot in self.slots) else self._parsed
        except ValueError as error:
            raise Failure(str(error)) from None
        text = shown = texts[0]
        env: dict[str, str] = {}
        for (slot, place), following in zip(holes, texts[1:], strict=True):
            if place.quoting is not Quoting.COMMENT:
                value = nul_free_text(slot, scope)
                with rendering(slot, scope):
                    value = _check_value(value, place)
                name = f"TIDEBOOK_VALUE_{len(env) + 1}"
                env[name] = value
                text += _REFERENCES[place.quoting] % name
                # Masked first, because quoting could turn a secret into a form that is not recognised.
                shown += _quote(scope.secrets.mask(value), place.quoting)
            text += following
            shown += following
        return Script(text, env, shown)

    def _parse(self, scope: Scope | None) -> _Parsed:
        outline, slots = self._outline(scope)
        if not slots:
            return _Parsed([outline], [])
        try:
            outline, places = analyze_script(outline)
        except RecursionError:
            raise ValueError("The script is nested too deeply to read. Move a part of it into a file.") from None
        holes = list(zip(slots, places, strict=True))
        for slot, place in holes:
            if place.accepts is Accepts.NOTHING:
                raise ValueError(f"`{slot.source}` cannot be made safe in {place.reason}. {_advice(slot, place)}")
        return _Parsed(outline.split(HOLE), holes)


def _advice(slot: Slot, place: Place) -> str:
    if "right after" in place.reason or "variable" in place.reason:
        return "For the shell's own `${…}`, write `$${…}`. For a literal `\\` or `$` before a value, escape it."
    return (
        f"Pass it as an argument, as in `bash -c 'echo \"$1\"' bash {slot.source}`, or export it as a variable "
        "first. If the value is trusted code, add `.raw`."
    )


def _check_value(value: str, place: Place) -> str:
    """Return the value to pass. Raises ValueError if it could be read as code in this place."""
    if len(value.encode(errors="replace")) > _MAX_VALUE_BYTES:
        raise ValueError(f"a command takes values of up to {_MAX_VALUE_BYTES:,} bytes. Pass this one in a file.")
    if place.accepts is Accepts.INTEGER:
        if not re.fullmatch(r"[-+]?[0-9]{1,30}", value) or abs(int(value)) >= 2**63:
            raise ValueError(f"it is used in {place.reason}, and {describe(value)} is not a 64-bit integer.")
        return str(int(value))  # Bash would read 010 as eight.
    if (place.accepts is Accepts.PLAIN and not _PLAIN.fullmatch(value)) or (
        place.accepts is Accepts.NO_SUBSCRIPT and "[" in value
    ):
        raise ValueError(
            f"it is used in {place.reason}, where {describe(value)} could be read as code. "
            "Pass it as a separate argument or an environment variable, or add `.raw` if it is trusted."
        )
    return value


def _quote(value: str, quoting: Quoting) -> str:
    """Quote a value for the logged form of the command."""
    match quoting:
        case Quoting.BARE:
            return shlex.quote(value)
        case Quoting.SINGLE:
            return value.replace("'", "'\\''")
        case Quoting.ANSI_C:
            return re.sub(r"['\\]", r"\\\g<0>", value)
        case Quoting.DOUBLE:
            return re.sub(r'["\\$`]', r"\\\g<0>", value)
    return re.sub(r"[\\$`]", r"\\\g<0>", value)
