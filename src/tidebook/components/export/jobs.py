"""Writing one job into the procedure."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from tidebook.components.call import ComponentCall
from tidebook.components.export.engine import ScriptEngine
from tidebook.components.export.interpreter import Tracer
from tidebook.components.export.script import Script
from tidebook.components.outputs import Owner
from tidebook.components.parser import describe_sqlglot_error
from tidebook.components.syntax import ROW_COUNT, Unsupported
from tidebook.components.tables import Tables
from tidebook.components.translate import expand_stars, replacing
from tidebook.components.values import MARKER, Deferred, TrackedString
from tidebook.config.component_metadata import Input
from tidebook.config.components import WORK_PREFIX
from tidebook.sql.references import scan_temporary_tables


def write_sql(script: Script, statements: Iterable[str], dialect: str) -> list[str]:
    """Returns the temporary tables that they make. `dialect` is the one that they are written in."""
    engine, made = ScriptEngine(script), []
    for statement in statements:
        for sql in [statement] if dialect == script.dialect.name else _translated(statement, dialect, engine):
            engine.execute(sql)
        made += scan_temporary_tables(statement)
    return made


def _translated(statement: str, dialect: str, engine: ScriptEngine) -> list[str]:
    try:
        tree = sqlglot.parse_one(statement, read=dialect)
    except SqlglotError as error:
        raise Unsupported(f"A statement cannot be translated from {dialect}: {describe_sqlglot_error(error)}") from None
    if not isinstance(tree, exp.DDL | exp.DML | exp.Query | exp.Drop | exp.Alter | exp.TruncateTable) or isinstance(
        tree, exp.Copy
    ):
        raise Unsupported(f"`{' '.join(statement.split()[:3])} …` cannot be translated from {dialect}.")
    return replacing(expand_stars(tree, engine), engine.dialect)


def write_component(script: Script, call: ComponentCall, owner: Owner) -> None:
    metadata = call.component.metadata
    for name, table in call.outputs.items():
        if MARKER.search(str(table)):
            raise Unsupported(f"The name of `{name}` depends on an argument. Fix the parameter's value with -p.")
    late = {
        one.name: _late_input(script, call, one)
        for one in metadata.inputs
        if MARKER.search(str(call.given.get(one.name)))
    }
    engine = ScriptEngine(script, counts_rows=any(ROW_COUNT in text.lower() for text in metadata.sources.values()))
    tables = Tables(engine)
    replace(call, late=late).interpret(engine, tables, lambda arguments: Tracer(script, engine, tables, arguments))
    tables.check_nothing_is_lost()
    for name, table in call.outputs.items():
        engine.replace(table, tables.output(name), None if table.name.startswith(WORK_PREFIX) else owner)
    for drop in tables.drops():
        engine.execute(drop)


def _late_input(script: Script, call: ComponentCall, one: Input) -> Any:
    """The procedure checks against the metadata what the export cannot."""
    given = call.given[one.name]
    if (
        one.type not in ("String", "StringSql", "Selection", "Number", "Boolean")
        or not isinstance(given, str)
        or one.multiple
    ):
        raise Unsupported(f"Input `{one.name}` cannot depend on an argument. Fix the parameter's value with -p.")
    text = script.expression(TrackedString.of(given))
    if one.options:
        options = ", ".join(map(script.quote, one.options))
        script.fail_if(f"{text} NOT IN ({options})", f"Input `{one.name}` is one of: {', '.join(one.options)}.")
    if one.type not in ("Number", "Boolean"):
        return given
    kind = call.component.kinds[one.name.lower()]
    marker = script.new(kind, f"CAST({text} AS {script.type(kind)})")
    for limit, sign, word in ((one.least, "<", "least"), (one.most, ">", "most")):
        if limit is not None:
            script.fail_if(
                f"{script.variable(marker)} {sign} {limit}", f"The {word} for input `{one.name}` is {limit}."
            )
    return Deferred(marker)
