"""Rules for GEOGRAPHY on DuckDB, whose planar GEOMETRY can store it but not measure it."""

from sqlglot import exp

from tidebook.components.dialects import DUCKDB, Dialect
from tidebook.components.functions.snippets import Snippet
from tidebook.components.syntax import Node, Unsupported

_WRITING = ("st_astext", "st_asgeojson", "st_asbinary")
_POINT = Snippet("CAST('POINT(' || CAST(:x AS TEXT) || ' ' || CAST(:y AS TEXT) || ')' AS GEOMETRY)")


def _geography(node: Node, dialect: Dialect) -> Node | None:
    if dialect is not DUCKDB:
        return None
    if isinstance(node, exp.DataType) and node.is_type("geography"):
        return exp.DataType.build("geometry")
    if not isinstance(node, exp.Func):
        return None
    name = (node.name if isinstance(node, exp.Anonymous) else node.sql_name()).lower()
    if name == "st_geogfromtext" and node.expressions:
        return exp.cast(node.expressions[0], "geometry")
    if node.key == "stgeogpoint":
        return _POINT(dialect, x=node.this, y=node.expression)
    if name.startswith("st_") and name not in _WRITING:
        raise Unsupported(f"{name.upper()} works on a sphere, and DuckDB's GEOMETRY is flat. It is not run.")
    return None


RULES = (_geography,)
