"""From a string that a component has pasted together to SQL in which its inputs are still values."""

import re

from sqlglot.dialects.bigquery import BigQuery

from tidebook.components.syntax import Unsupported
from tidebook.components.values import NEEDS_ESCAPE, SAFE_UNQUOTED, Origin, Segment, TrackedString
from tidebook.sql.lexer import lexer_for
from tidebook.templates.template import HOLE

_BIGQUERY = lexer_for("bigquery")


def escape_inputs(string: TrackedString) -> str:
    holes = [piece for piece in string.pieces if piece.origin is not Origin.CODE]
    outline = "".join(piece.text if piece.origin is Origin.CODE else HOLE for piece in string.pieces)
    if outline.count(HOLE) != len(holes):
        raise Unsupported("The statement holds a NUL character.")
    done, remaining = [], iter(holes)
    for token in _BIGQUERY.tokens(outline):
        text, *rest = token.text.split(HOLE)
        for following in rest:
            text += _pasted(next(remaining), token.kind, token.text, text) + following
        done.append(text)
    return "".join(done)


def _pasted(piece: Segment, place: str, token: str, before: str) -> str:
    if place == "comment":
        return ""
    if place == "word":
        return _bare(piece, token)
    if (len(before) - len(before.rstrip("\\"))) % 2 and place != "raw":
        raise _refusal(piece, "after a backslash, which would change it")
    if place == "string" and piece.origin not in (Origin.DERIVED, Origin.MIXED):
        return _BIGQUERY.escape(piece.text if piece.unescaped is None else piece.unescaped, token[0])
    if place == "raw":
        if token[-1] in piece.text or re.search(r"[\r\n]|\\$", piece.text):
            raise _refusal(piece, "into a raw string, which cannot hold its quote, line break or last backslash")
    elif piece.origin is not Origin.DERIVED and NEEDS_ESCAPE.search(piece.text):
        if place == "string":
            raise _refusal(piece, "between quotes after changing it, so its own quotes cannot be told from the code's")
        if re.search(r"[`\\\r\n]", piece.text):
            raise _refusal(piece, "into a name, which cannot hold a backtick, backslash or line break")
    return piece.text


def _bare(piece: Segment, word: str) -> str:
    if piece.origin is Origin.SQL:
        return piece.text
    if piece.origin is Origin.COLUMN and HOLE in word.split("."):
        return ", ".join(_column(piece, name) for name in piece.text.split(","))
    if not SAFE_UNQUOTED.fullmatch(piece.text):
        raise _refusal(piece, "outside quotes, where it would become code. Only a number or names can stand there")
    return f" {piece.text}" if piece.text.startswith("-") else piece.text


def _column(piece: Segment, name: str) -> str:
    if re.search(r"[`\\\r\n]", name):
        raise _refusal(piece, "as a name, which cannot hold a backtick, backslash or line break")
    plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.upper() not in BigQuery.Tokenizer.KEYWORDS
    return name if plain else f"`{name}`"


def _refusal(piece: Segment, where: str) -> Unsupported:
    return Unsupported(
        f"The component pastes input `{piece.input}` {where}. Give another value, or have the component bind it "
        "with USING. An input that is meant as code has the type StringSql."
    )
