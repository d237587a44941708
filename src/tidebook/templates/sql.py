"""SQL in which each value is a literal, whether it stands inside or outside quotes."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tidebook.templates.scope import Scope
from tidebook.templates.sql_dialects import ANSI, DIALECTS, Dialect
from tidebook.templates.syntax import Slot
from tidebook.templates.template import HOLE, Template, nul_free_text, rendering, slot_value
from tidebook.templates.values import Value, describe, is_number, to_text

_CANONICAL_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_WANTS_NUMBER = re.compile(r"(\b(limit|offset|top|fetch (first|next)|limit \S+ ?,)|[-+*/%]) ?$", re.IGNORECASE)
_ORDERS = re.compile(r"(<=?|(?<![-<=>])>=?|\bbetween|\bbetween \S+ and) ?$", re.IGNORECASE)
_OPENS_BODY = re.compile(r"\b(do|do language \w+|as) ?$", re.IGNORECASE)


class Sql(Template):
    modifiers = ("raw", "identifier")

    def render(self, scope: Scope, dialect: str) -> str:
        """`dialect` is a name that sqlglot uses."""
        outline, slots = self._outline(scope)
        return _Writer(DIALECTS.get(dialect, ANSI), iter(slots), scope).code(outline) if slots else outline


@dataclass
class _Writer:
    """Fills the holes of an outline, taking the slots in order."""

    dialect: Dialect
    slots: Iterator[Slot]
    scope: Scope

    def code(self, text: str) -> str:
        pieces, at = [], 0
        before = ""  # The last stretch of code, without comments and with single spaces.
        while token := self.dialect.tokens.search(text, at):
            end = self._comment_end(text, token.end()) if token.lastgroup == "block" else token.end()
            gap, piece = text[at : token.start()], text[token.start() : end]
            before = re.sub(r"\s+", " ", before + gap)[-80:]
            if token.lastgroup in ("comment", "block"):
                piece = re.sub(HOLE, lambda _: self._skip(), piece)
            else:
                piece = self._token(token, before, text[end : end + 80]) if HOLE in piece else piece
                before += piece[-80:]
            pieces += [gap, piece]
            at = end
        return "".join(pieces) + text[at:]

    def _comment_end(self, text: str, at: int) -> int:
        depth = 1
        for mark in re.compile(r"/\*|\*/" if self.dialect.nested_comments else r"\*/").finditer(text, at):
            depth += 1 if mark[0] == "/*" else -1
            if not depth:
                return mark.end()
        return len(text)

    def _skip(self) -> str:
        next(self.slots)
        return "?"

    def _token(self, token: re.Match[str], before: str, after: str) -> str:
        text, dialect = token[0], self.dialect
        match token.lastgroup:
            case "string":
                return self._fill(text, lambda value: dialect.escape(value, text[0]), dialect.backslashes)
            case "escaped":
                return self._fill(text, lambda value: dialect.escape(value, "'", backslashes=True), True)
            case "name":
                return self._fill(text, lambda value: dialect.escape_name(value, text[0]), dialect.name_backslashes)
            case "dollar":
                return self._dollar_quoted(text, token["tag"], before)
            case "odd":
                with rendering(next(self.slots), self.scope):
                    raise ValueError("a value cannot be escaped in a raw or Unicode string. Use an ordinary string.")
        return re.sub(r"[^.]*\0[^.]*", lambda part: self._word(part[0], text == HOLE, before, after), text)

    def _fill(self, text: str, escape: Callable[[str], str], backslashes: bool = False) -> str:
        filled, *rest = text.split(HOLE)
        for following in rest:
            slot = next(self.slots)
            value = nul_free_text(slot, self.scope)
            with rendering(slot, self.scope):
                if backslashes and (len(filled) - len(filled.rstrip("\\"))) % 2:
                    raise ValueError("the backslash before it would escape the value's first character. Double it.")
                quoted_name = slot.modifier == "identifier" and text[0] not in self.dialect.name_quotes
                filled += escape(self._name(value) if quoted_name else value) + following
        return filled

    def _dollar_quoted(self, text: str, tag: str, before: str) -> str:
        inside = text[len(tag) : -len(tag)]
        # The body of a function or a DO block is code again.
        body = self.code(inside) if _OPENS_BODY.search(before) else self._fill(inside, str)
        while (body + tag).find(tag) < len(body):
            tag = f"{tag[:-1]}q$"
        return tag + body + tag

    def _word(self, text: str, alone: bool, before: str, after: str) -> str:
        if text != HOLE:
            return self._fill(text, _name_part if text.strip(HOLE) else _refuse_neighbours)
        slot = next(self.slots)
        with rendering(slot, self.scope):
            if slot.modifier == "identifier":
                value = slot_value(slot, self.scope)
                return ", ".join(map(self._name, value if isinstance(value, list) else [value]))
            if not alone:
                return _name_part(nul_free_text(slot, self.scope))
            if before.rstrip().endswith("'") or before.endswith("&") or after.startswith("'"):
                raise ValueError(
                    "the value would run into the string or sign beside it. Put an operator and a space between them."
                )
            return self._bare(slot_value(slot, self.scope), before, after)

    def _bare(self, value: Value, before: str, after: str) -> str:
        if isinstance(value, list):
            items = ", ".join(map(self._literal, value)) or self.dialect.no_rows
            if not items or (not value and not re.search(r"\bin ?\(? ?$", before, re.IGNORECASE)):
                raise ValueError(
                    "the list is empty, which SQL cannot say here. Give a default, as in `${ids ?: [null]}`."
                )
            return f"({items})" if re.search(r"\bin ?$", before, re.IGNORECASE) else items
        literal = (
            value if isinstance(value, str) and _is_meant_as_number(value, before, after) else self._literal(value)
        )
        # `1-${n}` must not become a comment, and a cast or a power binds tighter than the sign.
        if literal.startswith("-") and (before[-1:] not in " (,[" or after.lstrip().startswith(("::", "^", "**"))):
            return f"({literal})"
        return literal

    def _literal(self, value: Value) -> str:
        if value is None or isinstance(value, bool):
            return to_text(value).upper()
        if is_number(value) and (isinstance(value, int) or math.isfinite(float(str(value)))):
            return to_text(value)
        return "'" + self.dialect.escape(_without_nul(to_text(value)), "'") + "'"

    def _name(self, value: Value) -> str:
        if value is None or value == "":
            raise ValueError("a name cannot be empty or null.")
        quote = self.dialect.name_quotes[0]
        return quote + self.dialect.escape_name(_without_nul(to_text(value)), quote) + quote


def _is_meant_as_number(text: str, before: str, after: str) -> bool:
    """Text is quoted, and the database converts it, except where that would fail or round."""
    number = _CANONICAL_NUMBER.fullmatch(text)
    if not number:
        return False
    if _WANTS_NUMBER.search(before) or re.match(r"\s*(\+|-(?![->])|\*|/(?!\*)|%)", after):
        return True
    # DuckDB rounds '1.5' to 2 before it compares it with an integer column.
    return bool(number[2] and (_ORDERS.search(before) or re.match(r"\s*(<(?!>)|>)", after)))


def _name_part(text: str) -> str:
    if not re.fullmatch(r"\w*", text):
        raise ValueError(
            f"{describe(text)} stands in an unquoted name, which takes only letters, digits and `_`. "
            "Put the whole name in quotes, or build it with `${('prefix_' + x).identifier}`."
        )
    return text


def _refuse_neighbours(text: str) -> str:
    raise ValueError("two values stand side by side. Put them in quotes to make one string, as in '${a}${b}'.")


def _without_nul(text: str) -> str:
    if HOLE in text:
        raise ValueError("the value holds a NUL character, which cannot stand here.")
    return text
