"""What each derived column depends on, for the modes that compare a row with its earlier copy."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from tidebook.config.model import names_in
from tidebook.config.names import SYSTEM_PARAMETERS
from tidebook.connectors.context import UnitContext
from tidebook.planning.fingerprint import Basis
from tidebook.rows.embedded_duckdb import memory_cursor

_RUN_VARIABLES = {*SYSTEM_PARAMETERS, "window"} - {"environment", "job_config_name"}
_CLOCK_KEYWORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CLOCK_OR_CHANCE = re.compile(
    r"now|today|ago|(get_)?current_(local)?(date|time|timestamp)|transaction_timestamp|"
    r"random|uuid(v\d)?|gen_random_uuid"
)
"""The `stability` in DuckDB's catalog does not tell, since it puts `now` with all that depends on the time zone."""
_TEXT_OR_PLACEHOLDER = re.compile(r"(?:'(?:\$\{[^}]*\}|[^'])*')+|\$\{[^}]*\}")


class Derived(NamedTuple):
    is_volatile: bool
    """It takes something from the clock, from chance or from the run, so two reads of one row may differ in it."""
    uses_lookup: bool
    stands_for_source: bool
    """It reads a source column that `derive` replaces, so the table has that value in no other form."""
    reads_source: bool

    @property
    def is_label(self) -> bool:
        """It describes the load and not the row, as `now()` and the business date do."""
        return self.is_volatile and not (self.reads_source or self.uses_lookup)


def derived_columns(context: UnitContext) -> dict[str, Derived]:
    """By name in lower case."""
    job, found = context.load, dict[str, Derived]()
    names, run_variables = {name.lower() for name in job.derive}, _run_variables(context)
    for name, expression in job.derive.items():
        columns, calls_clock = _inputs(expression.source)
        variables, earlier = names_in(expression), [found[column] for column in columns if column in found]
        source_columns = columns - found.keys()
        found[name.lower()] = Derived(
            is_volatile=calls_clock or bool(variables & run_variables) or any(one.is_volatile for one in earlier),
            uses_lookup=bool(variables & job.lookup.keys()) or any(one.uses_lookup for one in earlier),
            stands_for_source=bool(source_columns & names) or any(one.stands_for_source for one in earlier),
            reads_source=bool(source_columns) or "file" in variables or any(one.reads_source for one in earlier),
        )
    return found


def _run_variables(context: UnitContext) -> set[str]:
    """With the parameters that are defined by one. The basis holds the definition of those, and not a value."""
    uses_one = re.compile(rf"\$\{{[^}}]*\b({'|'.join(_RUN_VARIABLES)})\b")
    params = Basis.parse(context.basis).params
    return _RUN_VARIABLES | {name for name, definition in params.items() if uses_one.search(definition or "")}


@cache
def _inputs(expression: str) -> tuple[frozenset[str], bool]:
    """The names that may be columns, and whether the expression asks the clock or chance."""
    sql = _TEXT_OR_PLACEHOLDER.sub("'1'", expression)
    with memory_cursor() as cursor:
        ((tree,),) = cursor.execute("SELECT json_serialize_sql(?)", [f"SELECT ({sql}\n)"]).fetchall()
    names, calls_clock = set[str](), False
    for node in _nodes(json.loads(tree)):
        names.update(map(str.lower, node.get("column_names", ())))
        if function := node.get("function_name", "").lower():
            # `name.upper()` is parsed as a function in the schema `name`.
            names.update({node["schema"].lower()} - {"", "main"})
            is_age_today = function == "age" and len(node.get("arguments") or node.get("children") or ()) == 1
            calls_clock |= is_age_today or bool(_CLOCK_OR_CHANCE.fullmatch(function))
    return frozenset(names - _CLOCK_KEYWORDS), calls_clock or bool(names & _CLOCK_KEYWORDS)


def _nodes(tree: object) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)
