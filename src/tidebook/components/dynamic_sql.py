"""Escaping the inputs in SQL that a component has built as a string, so that they cannot inject code."""

import re

from sqlglot.dialects.bigquery import BigQuery

from tidebook.components.syntax import Unsupported
from tidebook.components.values import NEEDS_ESCAPE, SAFE_UNQUOTED, Origin, Segment, TrackedString
from tidebook.sql.lexer import lexer_for
from tidebook.templates.template import HOLE

_BIGQUERY = lexer_for("bigquery")


def escape_inputs(string: TrackedString) -> str:
    """Turn a string into SQL, escaping each input for the token that it stands in.

    Raises Unsupported for an input that cannot be made safe there.
    """
    holes = [segment for segment in string.segments if segment.origin is not Origin.CODE]
    outline = "".join(segment.text if segment.origin is Origin.CODE else HOLE for segment in string.segments)
    if outline.count(HOLE) != len(holes):
        raise Unsupported("The statement holds a NUL character.")
    done, remaining = [], iter(holes)
    for token in _BIGQUERY.tokens(outline):
        text, *rest = token.text.split(HOLE)
        for following in rest:
            text += _escape(next(remaining), token.kind, token.text, text) + following
        done.append(text)
    return "".join(done)


def _escape(segment: Segment, token_kind: str, token: str, before: str) -> str:
    """Escape one input. `before` is the part of its token that precedes it."""
    if token_kind == "comment":
        return ""
    if token_kind == "word":
        return _unquoted(segment, token)
    if (len(before) - len(before.rstrip("\\"))) % 2 and token_kind != "raw":
        raise _unsafe_input(segment, "after a backslash, which would change it")
    if token_kind == "string" and segment.origin not in (Origin.DERIVED, Origin.MIXED):
        return _BIGQUERY.escape(segment.text if segment.unescaped is None else segment.unescaped, token[0])
    if token_kind == "raw":
        if token[-1] in segment.text or re.search(r"[\r\n]|\\$", segment.text):
            raise _unsafe_input(segment, "into a raw string, which cannot hold its quote, line break or last backslash")
    elif segment.origin is not Origin.DERIVED and NEEDS_ESCAPE.search(segment.text):
        if token_kind == "string":
            raise _unsafe_input(segment, "between quotes after changing it, so its quotes cannot be escaped safely")
        if re.search(r"[`\\\r\n]", segment.text):
            raise _unsafe_input(segment, "into a name, which cannot hold a backtick, backslash or line break")
    return segment.text


def _unquoted(segment: Segment, word: str) -> str:
    """Check an input that stands outside quotes, where only code, numbers and names are allowed."""
    if segment.origin is Origin.SQL:
        return segment.text
    if segment.origin is Origin.COLUMN and HOLE in word.split("."):
        return ", ".join(_column_name(segment, name) for name in segment.text.split(","))
    if not SAFE_UNQUOTED.fullmatch(segment.text):
        raise _unsafe_input(
            segment, "outside quotes, where it would become code. Only a number or names are allowed there"
        )
    return f" {segment.text}" if segment.text.startswith("-") else segment.text


def _column_name(segment: Segment, name: str) -> str:
    if re.search(r"[`\\\r\n]", name):
        raise _unsafe_input(segment, "as a name, which cannot hold a backtick, backslash or line break")
    plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.upper() not in BigQuery.Tokenizer.KEYWORDS
    return name if plain else f"`{name}`"


def _unsafe_input(segment: Segment, where: str) -> Unsupported:
    return Unsupported(
        f"The component pastes input `{segment.input}` {where}. Give another value, or have the component bind it "
        "with USING. An input that is meant as code has the type StringSql."
    )
