"""Regular expressions. BigQuery's are RE2's, like DuckDB's. PostgreSQL and Java read some signs otherwise."""

import re
from itertools import combinations

from sqlglot import exp

from tidebook.components.dialects import DUCKDB, POSTGRES, SPARK, Dialect
from tidebook.components.functions.snippets import Template, constant_text, refusal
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
"""In RE2 these are all ASCII."""
_BOUNDARIES = {
    r"\b": f"(?:(?<=[{_WORD}])(?![{_WORD}])|(?<![{_WORD}])(?=[{_WORD}]))",
    r"\B": f"(?:(?<=[{_WORD}])(?=[{_WORD}])|(?<![{_WORD}])(?![{_WORD}]))",
}

_MATCHES = Template(duckdb="regexp_matches(:x, :p)", postgres=":x ~ :p", spark=":x RLIKE :p")
_HAS_GROUP = r"^(\\.|\[[^\]]*\]|[^\\\[])*\((\?P?<|[^?])"
_EXTRACTED = Template(
    duckdb="regexp_extract_all(:x, :p, :group)[1]",
    spark="CASE WHEN :x RLIKE :p THEN regexp_extract(:x, :p, :group) END",
)
_POSTGRES_BOUNDARIES = Template(r"REPLACE(REPLACE(REPLACE(:p, '\\', '\134'), '\b', '\y'), '\B', '\Y')")


def matches(text: Node, pattern: str, dialect: Dialect) -> Node:
    return _MATCHES(dialect, x=text, p=_translated(pattern, dialect))


def _translated(pattern: str, dialect: Dialect) -> str:
    if dialect is DUCKDB:
        return pattern
    tokens = _TOKEN.findall(pattern)
    flags = tokens.pop(0)[2:-1] if tokens and re.fullmatch(r"\(\?[ims]+\)", tokens[0]) else ""
    end = r"\Z" if dialect is POSTGRES else r"\z"
    signs = {**_BOUNDARIES, r"\z": end, ".": r"(?:.|\n)" if "s" in flags else r"[^\n]"}
    signs |= {"^": r"(?<![^\n])", "$": r"(?![^\n])"} if "m" in flags else {"$": end}
    written = [signs.get(token) or _token(token, dialect) for token in tokens]
    ignoring_case = "(?i)" if dialect is POSTGRES else "(?iud)"
    return (ignoring_case if "i" in flags else "(?d)" * (dialect is SPARK)) + "".join(written)


def _token(token: str, dialect: Dialect) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.lower() in (r"\d", r"\w", r"\s"):
        return f"[{'^' * token.isupper()}{_CLASSES[token.lower()]}]"
    if token.startswith("[") and len(token) > 1:
        return "[" + _IN_A_CLASS.sub(lambda found: _in_a_class(found[0]), token[1:])
    if re.match(r"\(\?P?<", token):
        return "("
    if re.fullmatch(r"\(\?.+[:)]", token) and not (dialect is SPARK and token[2:-1] in ("i", "-i")):
        raise refusal(f"A regular expression with {token} at this place", dialect)
    return _escape(token)


def _in_a_class(token: str) -> str:
    return f"\\{token}" if token in "[&-" else _CLASSES.get(token) or _escape(token)


def _escape(token: str) -> str:
    """PostgreSQL would read on after the two digits of a character's number."""
    code = re.fullmatch(r"\\x\{?([0-9A-Fa-f]{1,4})\}?", token)
    return f"\\u{code[1]:0>4}" if code else token


def _check_same_match(pattern: str, dialect: Dialect) -> None:
    """PostgreSQL takes the longest or the shortest match as a whole, where RE2 takes the first that it finds."""
    tokens = _TOKEN.findall(pattern)
    if len({found[2] for found in map(_REPETITION.fullmatch, tokens) if found}) > 1:
        raise refusal("A regular expression with both greedy and lazy repetition", dialect)
    for group in re.split(r"\(\?\w*[:)]|[()]", pattern):
        for first, later in combinations(group.split("|")[:100], 2):
            if first and later != first and later.startswith(first):
                raise refusal(f"A regular expression in which `{first}` comes before `{later}`", dialect)


def _pattern(node: Node, dialect: Dialect) -> Node | None:
    if not isinstance(
        node, exp.RegexpLike | exp.RegexpExtract | exp.RegexpExtractAll | exp.RegexpReplace | exp.RegexpInstr
    ):
        return None
    given = node.expression
    if (pattern := constant_text(given)) is not None:
        if dialect is POSTGRES and not isinstance(node, exp.RegexpLike):
            _check_same_match(pattern, dialect)
        node.set("expression", exp.Literal.string(_translated(pattern, dialect)))
    elif dialect is POSTGRES:
        node.set("expression", _POSTGRES_BOUNDARIES(dialect, p=given))
    if isinstance(node, exp.RegexpReplace):
        node.set("replacement", _replacement(node.args["replacement"], dialect))
    if not isinstance(node, exp.RegexpExtract | exp.RegexpExtractAll) or node.args.get("position"):
        return _MATCHES(dialect, x=node.this, p=node.expression) if isinstance(node, exp.RegexpLike) else None
    # They give the group if the pattern has one, and else the whole match.
    if pattern is not None:
        has_group = any(re.fullmatch(r"\((\?P?<\w+>)?", token) for token in _TOKEN.findall(pattern))
        return _extracted(node, int(has_group), dialect)
    with_group, whole = (_extracted(node, group, dialect) for group in (1, 0))
    return exp.case().when(matches(given, _HAS_GROUP, dialect), with_group).else_(whole)


def _extracted(node: Node, group: int, dialect: Dialect) -> Node:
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


RULES = (_pattern,)
