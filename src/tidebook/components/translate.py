"""From BigQuery's SQL to another database's. sqlglot does most of it. Here is what it leaves wrong."""

from collections.abc import Callable
from functools import partial

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from tidebook.components.dialects import BIGQUERY, DUCKDB, POSTGRES, SPARK, Dialect
from tidebook.components.engine import Engine
from tidebook.components.parser import sqlglot_complaint
from tidebook.components.stars import expand_stars, standalone
from tidebook.components.strings import format_parts
from tidebook.components.syntax import Node, Unsupported
from tidebook.connectors.sql_trees import filled, rewritten

_TRAILING_ZEROS = r"'(\.[0-9]*[1-9])0+$|\.0+$', '\1'"
_IS_FRACTIONAL = {
    DUCKDB.name: "regexp_matches(typeof(:x), '^(DOUBLE|FLOAT|DECIMAL)')",
    POSTGRES.name: "CAST(pg_typeof(:x) AS TEXT) = 'numeric'",
    SPARK.name: "typeof(:x) RLIKE '^(double|float|decimal)'",
}
_ROUNDED_IF_FLOAT = {
    DUCKDB.name: "typeof(:x) IN ('DOUBLE', 'FLOAT') THEN CAST(ROUND(CAST(:x AS DOUBLE)) AS BIGINT)",
    POSTGRES.name: "CAST(pg_typeof(:x) AS TEXT) IN ('double precision', 'real') "
    "THEN CAST(CAST(CAST(:x AS TEXT) AS NUMERIC) AS BIGINT)",
    SPARK.name: "typeof(:x) RLIKE '^(double|float|decimal)' THEN CAST(ROUND(CAST(:x AS DECIMAL(38, 18))) AS BIGINT)",
}
_DAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
_GEOGRAPHY = ("st_astext", "st_asgeojson", "st_asbinary")


def translate(tree: Node, engine: Engine) -> list[str]:
    """The statements that do in the engine's dialect what this one, whose tables are redirected, does in BigQuery."""
    dialect = engine.dialect
    if isinstance(tree, exp.Alter) and tree.find(exp.AlterSet):
        return []  # SET OPTIONS: expiry and labels.
    if isinstance(tree, exp.Create):
        # Likewise, with partitioning and clustering. None of them changes a row.
        for constraint in [found.parent for found in tree.this.find_all(exp.Properties) if found.parent]:
            constraint.pop()
        tree.set("properties", exp.Properties(expressions=[exp.TemporaryProperty()]))
    tree = expand_stars(rewrite(tree, dialect), engine)
    if isinstance(tree, exp.Create) and tree.expression and engine.is_live:
        inner = [write(standalone(select, select.copy()), dialect) for select in tree.expression.find_all(exp.Select)]
        engine.check_names(write(tree.expression, dialect), inner)
    return replacing(tree, dialect)


def rewrite(tree: Node, dialect: Dialect) -> Node:
    if dialect is BIGQUERY:
        return tree
    return rewritten(tree, *(partial(rule, dialect=dialect) for rule in (_common, *_RULES[dialect.name])))


def replacing(tree: Node, dialect: Dialect) -> list[str]:
    """CREATE OR REPLACE TABLE, where there is none. The old table goes last, as the new one may be made from it."""
    if dialect.replaces_tables or not (isinstance(tree, exp.Create) and tree.kind == "TABLE" and tree.args["replace"]):
        return [write(tree, dialect)]
    tree.set("replace", False)
    table = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    old = table.copy()
    table.set("this", exp.to_identifier("_tidebook_new"))
    new = table.copy()
    for one in (old, new) if tree.find(exp.TemporaryProperty) else ():
        one.set("db", exp.to_identifier(dialect.temporary_schema))
    return [
        write(tree, dialect),
        f"DROP TABLE IF EXISTS {write(old, dialect)}",
        f"ALTER TABLE {write(new, dialect)} RENAME TO {write(old.this, dialect)}",
    ]


def write(tree: Node, dialect: Dialect) -> str:
    try:
        return tree.sql(dialect.name, unsupported_level=ErrorLevel.IMMEDIATE, comments=False)
    except SqlglotError as error:
        raise Unsupported(f"The statement cannot be translated to {dialect.name}: {sqlglot_complaint(error)}") from None


def _as_text(node: Node, dialect: Dialect) -> Node:
    """BigQuery writes a whole number with no `.0`, whatever its type."""
    if node.is_string:
        return node
    zeros = _TRAILING_ZEROS.replace(r"\1", "$1").replace("\\", "\\\\") if dialect is SPARK else _TRAILING_ZEROS
    trimmed = f"regexp_replace(CAST(:x AS TEXT), {zeros})"
    return filled(
        f"CASE WHEN {_IS_FRACTIONAL[dialect.name]} THEN {trimmed} ELSE CAST(:x AS TEXT) END", dialect.name, x=node
    )


def _common(node: Node, dialect: Dialect) -> Node | None:
    match node:
        case exp.Cast() if node.to.is_type("text") and not node.args.get("format"):
            return _as_text(node.this.copy(), dialect)
        case exp.Cast() if node.to.is_type("bigint") and not isinstance(node, exp.TryCast) and not node.this.is_string:
            # Both would round a half to the even number, and BigQuery rounds it away from zero.
            rounded = f"CASE WHEN {_ROUNDED_IF_FLOAT[dialect.name]} ELSE CAST(:x AS BIGINT) END"
            return filled(rounded, dialect.name, x=node.this)
        case exp.Concat():
            node.set("expressions", [_as_text(part, dialect) for part in node.expressions])
        case exp.Format():
            return _format(node, dialect)
        case exp.DataType() if node.is_type("decimal") and not node.expressions:
            return exp.DataType.build("decimal(38, 9)")  # DuckDB would keep three places.
        case exp.Dot(expression=exp.Anonymous()):
            raise Unsupported(
                f"The function {node.expression.name} is defined outside the component, so it is not here."
            )
    return None


def _format(node: exp.Format, dialect: Dialect) -> Node:
    """Each database reads `%t` and `%d` its own way, so the text is joined from its parts."""
    if not isinstance(node.this, exp.Literal | exp.RawString):
        raise Unsupported("In a query, FORMAT needs its pattern written out.")
    parts: list[Node] = []
    for specifier, value in format_parts(node.this.name, node.expressions):
        if not specifier:
            parts.append(exp.Literal.string(value))
        elif specifier in ("s", "d", "i"):
            parts.append(_as_text(value, dialect))
        elif specifier == "t":
            parts.append(filled("COALESCE(:x, 'NULL')", dialect.name, x=_as_text(value, dialect)))
        elif specifier == "f" or (specifier[0] == "." and specifier[-1] == "f"):
            parts.append(
                filled(f"CAST(CAST(:x AS DECIMAL(38, {specifier[1:-1] or 6})) AS TEXT)", dialect.name, x=value)
            )
        elif specifier[0] == "0" and specifier[1:-1].isdigit() and specifier[-1] in "di":
            width, digits = specifier[1:-1], "CAST(ABS(:x) AS TEXT)"
            padded = f"LPAD({digits}, CAST(GREATEST({width} - CAST(:x < 0 AS INT), LENGTH({digits})) AS INT), '0')"
            parts.append(filled(f"CASE WHEN :x < 0 THEN '-' ELSE '' END || {padded}", dialect.name, x=value))
        else:
            raise Unsupported(f"FORMAT's %{specifier} cannot be used in a query here. Use CAST and CONCAT.")
    return exp.paren(exp.Concat(expressions=parts))


def _counting(node: Node, dialect: Dialect) -> Node | None:
    """BigQuery counts a text from 1 or from its end, and weeks from the year's first Sunday or other named day."""
    match node:
        case exp.Substring() if (start := node.args.get("start")) and not (start.is_int and start.to_py() > 0):
            place = "CASE WHEN :n < 0 THEN GREATEST(LENGTH(:x) + :n + 1, 1) WHEN :n = 0 THEN 1 ELSE :n END"
            node.set("start", filled(f"CAST({place} AS INT)", dialect.name, x=node.this, n=start))
        case exp.Extract() if (day := node.this.name.upper()) in ("WEEK", *_DAYS):
            first = (_DAYS.index(day) if day in _DAYS else 0) + (dialect is SPARK)  # Its Sunday is 1, not 0.
            week = f"FLOOR((EXTRACT(DOY FROM :x) + 6 - (EXTRACT(DOW FROM :x) + {7 - first}) % 7) / 7.0)"
            return filled(f"CAST({week} AS BIGINT)", dialect.name, x=node.expression)
    return None


def _duckdb(node: Node, dialect: Dialect) -> Node | None:
    name = node.name.lower() if isinstance(node, exp.Anonymous) else node.key
    match node:
        case exp.Div() if not (node.expression.is_number and node.expression.to_py()):
            guarded = "CASE WHEN :b = 0 AND :a IS NOT NULL THEN error('division by zero') ELSE :a / :b END"
            return filled(guarded, dialect.name, a=node.this, b=node.expression)
        case exp.Like() if not isinstance(node.expression, exp.Any | exp.All):  # DuckDB has no escape unless told.
            return exp.Escape(this=node.copy(), expression=exp.Literal.string("\\"))
        case exp.DataType() if node.is_type("geography"):
            return exp.DataType.build("geometry")
        case exp.Anonymous() if name == "st_geogfromtext":
            return exp.cast(node.expressions[0], "geometry")
        case exp.Func() if name == "stgeogpoint":
            point = "CAST('POINT(' || CAST(:x AS TEXT) || ' ' || CAST(:y AS TEXT) || ')' AS GEOMETRY)"
            return filled(point, dialect.name, x=node.this, y=node.expression)
        case exp.Func() if (function := _function_name(node)).startswith("st_") and function not in _GEOGRAPHY:
            raise Unsupported(f"{function.upper()} works on a sphere, and DuckDB's GEOMETRY is flat. It is not run.")
    return None


def _function_name(node: exp.Func) -> str:
    return (node.name if isinstance(node, exp.Anonymous) else node.sql_name()).lower()


def _postgres(node: Node, dialect: Dialect) -> Node | None:
    match node:
        case exp.Identifier():
            if len(node.name.encode()) > (dialect.longest_name or 0):
                raise Unsupported(f"PostgreSQL would cut the name `{node.name}` at 63 bytes. Choose a shorter one.")
            return exp.to_identifier(node.name.lower(), quoted=True)
        case exp.Uuid():
            return exp.cast(exp.Uuid(), "text")
        case exp.CountIf():
            return exp.Count(this=exp.case().when(node.this, "1"))
        case exp.AnyValue() if not isinstance(node.parent, exp.Window):
            return filled("(ARRAY_AGG(:x) FILTER (WHERE :x IS NOT NULL))[1]", dialect.name, x=node.this)
        case exp.Split():
            return exp.Paren(this=exp.Anonymous(this="STRING_TO_ARRAY", expressions=[node.this, node.expression]))
        case exp.EndsWith():
            return filled("(RIGHT(:x, LENGTH(:end)) = :end)", dialect.name, x=node.this, end=node.expression)
    return None


def _postgres_function(node: Node, dialect: Dialect) -> Node | None:
    match node:
        case exp.Round():  # It has no places for a float, and would round a half to the even number.
            node.set("this", filled("CAST(CAST(:x AS TEXT) AS NUMERIC)", dialect.name, x=node.this))
        case exp.Greatest() | exp.Least():  # It would pass over nulls.
            nulls = (exp.paren(part).is_(exp.null()) for part in (node.this, *node.expressions))
            return exp.case().when(exp.or_(*nulls), exp.null()).else_(node)
        case exp.RegexpExtract() if not node.args.get("position"):
            return exp.Anonymous(this="SUBSTRING", expressions=[node.this, node.expression])
        case exp.Bracket(this=exp.Func()):
            node.set("this", exp.paren(node.this))
    return None


_RULES: dict[str, tuple[Callable[..., Node | None], ...]] = {
    DUCKDB.name: (_counting, _duckdb),
    POSTGRES.name: (_counting, _postgres, _postgres_function),
    SPARK.name: (_counting,),
}
