"""Rules for regular expressions. BigQuery and DuckDB use RE2, from which PostgreSQL and Java differ."""

import re
from itertools import combinations

from sqlglot import exp

from tidebook.components.dialects import DUCKDB, POSTGRES, SPARK, Dialect
from tidebook.components.functions.snippets import Snippet, constant_text, unsupported_on
from tidebook.components.syntax import Node

_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\x(?:\{\w+\}|\w\w)|\\[pP](?:\{\w+\}|\w)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]\\])*+\]"
    r"|\(\?P?<\w+>|\(\?[-a-zA-Z]*[:)]|(?:[*+?]|\{\d+(?:,\d*)?\})\??|.",
    re.DOTALL,
)
_IN_A_CLASS = re.compile(r"\[:\w+:\]|\\x(?:\{\w+\}|\w\w)|\\[pP](?:\{\w+\}|\w)|\\.|[\[&]|(?<=\\[dws]|-\w)-")
_REPETITION = re.compile(r"([*+?]|\{\d+,\d*\})(\??)")
_WORD = "0-9A-Za-z_"
_CLASSES = {
    r"\d": "0-9",
    r"\w": _WORD,
    r"\s": r"\t\n\f\r ",
    "[:digit:]": "0-9",
    "[:word:]": _WORD,
    "[:alpha:]": "A-Za-z",
    "[:alnum:]": "0-9A-Za-z",
    "[:upper:]": "A-Z",
    "[:lower:]": "a-z",
    "[:space:]": r"\t-\r ",
    "[:blank:]": r"\t ",
    "[:xdigit:]": "0-9A-Fa-f",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:ascii:]": r"\u0000-\u007f",
    "[:cntrl:]": r"\u0000-\u001f\u007f",
    "[:print:]": " -~",
    "[:graph:]": "!-~",
}
"""The character classes, all of which are ASCII-only in RE2."""
_BOUNDARIES = {
    r"\b": f"(?:(?<=[{_WORD}])(?![{_WORD}])|(?<![{_WORD}])(?=[{_WORD}]))",
    r"\B": f"(?:(?<=[{_WORD}])(?=[{_WORD}])|(?<![{_WORD}])(?![{_WORD}]))",
}

_MATCHES = Snippet(duckdb="regexp_matches(:x, :p)", postgres=":x ~ :p", spark=":x RLIKE :p")
_HAS_GROUP = r"^(\\.|\[[^\]]*\]|[^\\\[])*\((\?P?<|[^?])"
_EXTRACTED = Snippet(
    duckdb="regexp_extract_all(:x, :p, :group)[1]",
    spark="CASE WHEN :x RLIKE :p THEN regexp_extract(:x, :p, :group) END",
)
_POSTGRES_BOUNDARIES = Snippet(r"REPLACE(REPLACE(REPLACE(:p, '\\', '\134'), '\b', '\y'), '\B', '\Y')")


def matches(text: Node, pattern: str, dialect: Dialect) -> Node:
    """The condition that text matches an RE2 pattern."""
    return _MATCHES(dialect, x=text, p=_translate_pattern(pattern, dialect))


def _translate_pattern(pattern: str, dialect: Dialect) -> str:
    if dialect is DUCKDB:
        return pattern
    tokens = _TOKEN.findall(pattern)
    flags = tokens.pop(0)[2:-1] if tokens and re.fullmatch(r"\(\?[ims]+\)", tokens[0]) else ""
    end = r"\Z" if dialect is POSTGRES else r"\z"
    replacements = {**_BOUNDARIES, r"\z": end, ".": r"(?:.|\n)" if "s" in flags else r"[^\n]"}
    replacements |= {"^": r"(?<![^\n])", "$": r"(?![^\n])"} if "m" in flags else {"$": end}
    written = [replacements.get(token) or _translate_token(token, dialect) for token in tokens]
    ignoring_case = "(?i)" if dialect is POSTGRES else "(?iud)"
    return (ignoring_case if "i" in flags else "(?d)" * (dialect is SPARK)) + "".join(written)


def _translate_token(token: str, dialect: Dialect) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.lower() in (r"\d", r"\w", r"\s"):
        return f"[{'^' * token.isupper()}{_CLASSES[token.lower()]}]"
    if token.startswith("[") and len(token) > 1:
        return "[" + _IN_A_CLASS.sub(lambda found: _translate_in_class(found[0]), token[1:])
    if re.match(r"\(\?P?<", token):
        return "("
    if re.fullmatch(r"\(\?.+[:)]", token) and not (dialect is SPARK and token[2:-1] in ("i", "-i")):
        raise unsupported_on(f"A regular expression with {token} at this place", dialect)
    return _escape(token)


def _translate_in_class(token: str) -> str:
    return f"\\{token}" if token in "[&-" else _CLASSES.get(token) or _escape(token)


def _escape(token: str) -> str:
    """Rewrite a hexadecimal escape as a Unicode one, since PostgreSQL would read more than two digits."""
    code = re.fullmatch(r"\\x\{?([0-9A-Fa-f]{1,4})\}?", token)
    return f"\\u{code[1]:0>4}" if code else token


def _check_same_match(pattern: str, dialect: Dialect) -> None:
    """Refuse a pattern that may match differently. RE2 takes the first match, PostgreSQL the longest or shortest."""
    tokens = _TOKEN.findall(pattern)
    if len({found[2] for found in map(_REPETITION.fullmatch, tokens) if found}) > 1:
        raise unsupported_on("A regular expression with both greedy and lazy repetition", dialect)
    for group in re.split(r"\(\?\w*[:)]|[()]", pattern):
        for first, later in combinations(group.split("|")[:100], 2):
            if first and later != first and later.startswith(first):
                raise unsupported_on(f"A regular expression in which `{first}` comes before `{later}`", dialect)


def _regex_functions(node: Node, dialect: Dialect) -> Node | None:
    if not isinstance(
        node, exp.RegexpLike | exp.RegexpExtract | exp.RegexpExtractAll | exp.RegexpReplace | exp.RegexpInstr
    ):
        return None
    given = node.expression
    if (pattern := constant_text(given)) is not None:
        if dialect is POSTGRES and not isinstance(node, exp.RegexpLike):
            _check_same_match(pattern, dialect)
        node.set("expression", exp.Literal.string(_translate_pattern(pattern, dialect)))
    elif dialect is POSTGRES:
        node.set("expression", _POSTGRES_BOUNDARIES(dialect, p=given))
    if isinstance(node, exp.RegexpReplace):
        node.set("replacement", _replacement(node.args["replacement"], dialect))
    if not isinstance(node, exp.RegexpExtract | exp.RegexpExtractAll) or node.args.get("position"):
        return _MATCHES(dialect, x=node.this, p=node.expression) if isinstance(node, exp.RegexpLike) else None
    # They give the group if the pattern has one, and else the whole match.
    if pattern is not None:
        has_group = any(re.fullmatch(r"\((\?P?<\w+>)?", token) for token in _TOKEN.findall(pattern))
        return _extract(node, int(has_group), dialect)
    with_group, whole = (_extract(node, group, dialect) for group in (1, 0))
    return exp.case().when(matches(given, _HAS_GROUP, dialect), with_group).else_(whole)


def _extract(node: Node, group: int, dialect: Dialect) -> Node:
    if isinstance(node, exp.RegexpExtractAll):
        return exp.Anonymous(
            this="regexp_extract_all", expressions=[node.this, node.expression, exp.convert(group)]
        ).copy()
    if dialect is POSTGRES:
        return exp.Anonymous(this="SUBSTRING", expressions=[node.this, node.expression]).copy()
    return _EXTRACTED(dialect, x=node.this, p=node.expression, group=group)


def _replacement(node: Node, dialect: Dialect) -> Node:
    r"""In RE2, `\1` is a group and `\0` the whole match."""
    if (text := constant_text(node)) is None or dialect is DUCKDB:
        return node

    def written(found: re.Match[str]) -> str:
        if dialect is POSTGRES:
            return r"\&" if found[0] == r"\0" else found[0]
        return r"\$" if found[0] == "$" else f"${found[0][1]}" if found[0][1].isdigit() else found[0]

    return exp.Literal.string(re.sub(r"\\.|\$", written, text))


RULES = (_regex_functions,)
