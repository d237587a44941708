"""Statements that change tables. Parquet has no DELETE or UPDATE, so each becomes a query for the new content."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from tidebook.config.tables import TableName
from tidebook.engines.columns import find
from tidebook.engines.spark.catalog import TEMP, Catalog
from tidebook.engines.spark.table import normalize_name
from tidebook.engines.spark.translate import Node, write
from tidebook.engines.spark.types import quote, quote_all, select_as, type_sql
from tidebook.errors import Failure, suggest


def execute(catalog: Catalog, tree: Node, first_words: str) -> int | None:
    """Apply a statement to the catalog, and return how many rows it changed, if that is known."""
    match tree:
        case exp.Query():
            catalog.materialize(catalog.sql(tree))
        case exp.Create(kind="SCHEMA"):
            pass  # A schema is a folder, which comes with its first table.
        case exp.Create(kind="TABLE"):
            return _create(catalog, tree)
        case exp.Create(kind="VIEW") if tree.find(exp.TemporaryProperty):
            return _create(catalog, tree)
        case exp.Drop(kind="TABLE" | "VIEW"):
            for table in tree.args.get("tables") or [tree.this]:
                if catalog.columns(name := _name(table)) is not None or not tree.args.get("exists"):
                    catalog.require(name)
                    catalog.set(catalog.resolve(name), None)
        case exp.TruncateTable():
            return sum(_delete(catalog, exp.Delete(this=table.copy())) for table in tree.expressions)
        case exp.Comment() if tree.text("kind").lower() == "table":
            name = catalog.resolve(_name(tree.this))
            catalog.set(name, replace(catalog.require(name), comment=tree.expression.name))
        case _ if type(tree) in _CHANGES:
            return _CHANGES[type(tree)](catalog, tree)
        case _:
            raise Failure(
                f"`{first_words}` does not run on Spark's tables. These do: CREATE TABLE, CREATE TEMP VIEW, INSERT, "
                "UPDATE, DELETE, TRUNCATE, DROP, and ALTER TABLE for columns."
            )
    return None


def _name(table: Node) -> TableName:
    table = table.this if isinstance(table, exp.Schema) else table
    if table.catalog:
        raise Failure(f"Only tables of the warehouse can be changed, and {table.sql()} names a catalog.")
    return TableName(table.db, table.name)


def _check_clauses(tree: Node, *allowed: str) -> None:
    for key in (key for key, value in tree.args.items() if value and key not in allowed):
        raise Failure(
            f"On Spark, {tree.key.upper()} cannot have the clause `{key.rstrip('_')}`. Use a load, or subqueries."
        )


def _count(catalog: Catalog, query: str) -> int:
    return int(catalog.client.fetch(f"select count(*) from ({query})")[0][0])


def _create(catalog: Catalog, tree: Node) -> int | None:
    properties = tree.args["properties"].expressions if tree.args.get("properties") else []
    is_temporary = any(isinstance(one, exp.TemporaryProperty) for one in properties)
    for other in () if is_temporary else properties:
        raise Failure(
            f"On Spark, Tidebook chooses how a table is stored, so CREATE cannot have `{write(other)}`. Remove it."
        )
    name = _name(tree.this)
    name = normalize_name(name._replace(schema=TEMP) if is_temporary else name)
    if catalog.columns(name) is not None and not tree.args.get("replace"):
        if tree.args.get("exists"):
            return None
        raise Failure(f"The table `{name}` exists already. Write CREATE OR REPLACE, or IF NOT EXISTS.")
    declared = tree.this.expressions if isinstance(tree.this, exp.Schema) else []
    if tree.expression and not declared:
        catalog.set(name, content := catalog.materialize(catalog.sql(tree.expression.unnest().copy())))
        return _count(catalog, f"select * from {content.view}")
    if tree.expression or not declared:
        raise Failure("On Spark, CREATE TABLE takes either a list of columns or a query.")
    catalog.set(name, catalog.materialize(f"select {', '.join(map(_empty_column, declared))} where false"))
    return None


def _empty_column(column: Node) -> str:
    if not isinstance(column, exp.ColumnDef) or column.constraints or not column.kind:
        raise Failure(f"Spark's tables have no constraints or defaults, as in `{column.sql()}`. Use a `check` job.")
    return f"cast(null as {write(column.kind)}) as {quote(column.name)}"


def _insert(catalog: Catalog, tree: Node) -> int:
    _check_clauses(tree, "this", "expression", "by_name", "with_", "overwrite")
    old = catalog.require(name := catalog.resolve(_name(tree.this)))
    query = exp.select("*").from_(exp.Subquery(this=tree.expression.copy()))
    query.set("with_", tree.args.get("with_"))
    given = catalog.client.schema_of(sql := catalog.sql(query))
    listed = [column.name for column in tree.this.expressions] if isinstance(tree.this, exp.Schema) else None
    names = given.names if tree.args.get("by_name") else listed or old.columns.names
    _check_columns(old.columns, names)
    if len(names) != len(given):
        raise Failure(f"The INSERT gives {len(given)} values for {len(names)} columns of {name}.")
    new = catalog.materialize(f"select * from ({sql}) n({quote_all(names)})")
    parts = [new] if tree.args.get("overwrite") else [old, new]
    union = " union all ".join(f"select {select_as(part.columns, old.columns)} from {part.view}" for part in parts)
    catalog.set(name, catalog.materialize(union, old))
    return _count(catalog, f"select * from {new.view}")


def _check_columns(columns: Node, names: list[str]) -> None:
    for name in (name for name in names if find(columns, name) is None):
        raise Failure(f"The table has no column `{name}`.{suggest(name, columns.names)}")


def _mark_rows(catalog: Catalog, tree: Node, values: list[Node]) -> str:
    """A view of the table that adds `_tidebook_hit` for the WHERE clause, and the values as `_tidebook_0` and so on."""
    condition = tree.args["where"].this if tree.args.get("where") else exp.true()
    hit = exp.Coalesce(this=exp.paren(condition), expressions=[exp.false()])
    guarded = (exp.case().when(condition, value).as_(f"_tidebook_{place}") for place, value in enumerate(values))
    query = exp.select("*", hit.as_("_tidebook_hit"), *guarded).from_(tree.this.copy())
    query.set("with_", tree.args.get("with_"))
    return catalog.materialize(catalog.sql(query)).view


def _delete(catalog: Catalog, tree: Node) -> int:
    _check_clauses(tree, "this", "where", "with_")
    old, rows = catalog.require(name := catalog.resolve(_name(tree.this))), _mark_rows(catalog, tree, [])
    kept = f"select {quote_all(old.columns.names)} from {rows} where not _tidebook_hit"
    catalog.set(name, replace(old, view=catalog.client.view_of_query(kept)))
    return _count(catalog, f"select * from {rows} where _tidebook_hit")


def _update(catalog: Catalog, tree: Node) -> int:
    _check_clauses(tree, "this", "expressions", "where", "with_")
    old = catalog.require(name := catalog.resolve(_name(tree.this)))
    _check_columns(old.columns, names := [one.this.name.lower() for one in tree.expressions])
    rows = _mark_rows(catalog, tree, [one.expression for one in tree.expressions])
    listed = (
        f"if(_tidebook_hit, cast(_tidebook_{names.index(column.name.lower())} as {type_sql(column.type)}), "
        f"{quote(column.name)}) as {quote(column.name)}"
        if column.name.lower() in names
        else quote(column.name)
        for column in old.columns
    )
    catalog.set(name, catalog.materialize(f"select {', '.join(listed)} from {rows}", old))
    return _count(catalog, f"select * from {rows} where _tidebook_hit")


def _alter(catalog: Catalog, tree: Node) -> None:
    name = catalog.resolve(_name(tree.this))
    for action in tree.args["actions"]:
        old = catalog.require(name)
        listed = {column.lower(): quote(column) for column in old.columns.names}
        match action:
            case exp.ColumnDef() if action.args.get("exists") and action.name.lower() in listed:
                continue
            case exp.ColumnDef() | exp.Schema():
                added = action.expressions if isinstance(action, exp.Schema) else [action]
                listed[""] = ", ".join(map(_empty_column, added))
            case exp.RenameColumn():
                _check_columns(old.columns, [action.this.name])
                listed[action.this.name.lower()] += f" as {quote(action.args['to'].name)}"
            case exp.Drop(kind="COLUMN"):
                _check_columns(
                    old.columns, dropped := [one.name.lower() for one in action.args.get("tables") or [action.this]]
                )
                listed = {column: sql for column, sql in listed.items() if column not in dropped}
            case _:
                raise Failure("On Spark, ALTER TABLE can only add, rename and drop columns. Use CREATE TABLE … AS.")
        catalog.set(name, catalog.materialize(f"select {', '.join(listed.values())} from {old.view}", old))


_CHANGES: dict[type, Callable[[Catalog, Node], int | None]] = {
    exp.Insert: _insert,
    exp.Delete: _delete,
    exp.Update: _update,
    exp.Alter: _alter,
}
