"""A load that Spark does alone: it reads, shapes, counts and writes, and no row reaches the runner."""

from typing import Any

import pyarrow as pa
from sqlglot import exp

from tidebook.context import UnitContext
from tidebook.destinations.spark import csv, files
from tidebook.destinations.spark.drafts import Draft, NeedsRunner, from_query
from tidebook.engines.columns import UNIT, find
from tidebook.engines.spark import translate
from tidebook.engines.spark.choice import spark_of
from tidebook.engines.spark.database import SparkDatabase
from tidebook.engines.spark.table import SparkTable
from tidebook.engines.spark.types import check_distinct, quote, quote_all, stored
from tidebook.engines.spark.work import Work
from tidebook.errors import Failure, suggest
from tidebook.load.column_notes import ColumnNotes
from tidebook.load.destination import Sink
from tidebook.load.sql_table import ROW
from tidebook.receipts import DestinationState
from tidebook.rows.types import arrow_type
from tidebook.sources.table.source import unit_query


def read_in_spark(context: UnitContext, table: SparkTable, seen: DestinationState, destination: Sink[Any]) -> Draft:
    """Have Spark read and shape the unit. Raises NeedsRunner if the runner has to, and hand the rows over."""
    source = context.load.table_source
    for key in filter(context.load.given, ("flatten", "encrypt")):
        raise NeedsRunner(f"the job has `{key}`")
    if file_source := context.load.file_source:
        history = ColumnNotes(context, destination, seen).history
        with files.reading(context, table.work, file_source, csv.KnownColumns(seen.schema, history)) as query:
            return _shaped(context, table, query)
    if not source or not spark_of(context, source.connection):
        raise NeedsRunner("Spark cannot read the source")
    if source.watermark:
        raise NeedsRunner("the source has a `watermark`")
    database = SparkDatabase(table.work)
    query = database.query(unit_query(database, context, seen, source)[0])
    check_distinct(names := [name for name in table.work.columns(query).names if name.lower() != UNIT])
    if not names:
        raise Failure("The query gives no column but `_unit`. Select the ones to load.")
    return _shaped(
        context, table, f"select {quote_all(names)}, array(monotonically_increasing_id()) {ROW} from ({query})"
    )


def _shaped(context: UnitContext, table: SparkTable, query: str) -> Draft:
    """Draft the rows of a query that has ROW last, with the job's `derive` and `rules` applied."""
    load, work = context.load, table.work
    for name, declared in load.columns.items():
        column = find(_columns(work, query), name)
        if name in load.derive or column is None or column.type != stored(arrow_type(declared)):
            raise NeedsRunner(f"`columns` changes the type of `{name}`")
    if any(path[0] == "file" for sql in (*load.derive.values(), *load.rules.values()) for path in sql.names):
        raise NeedsRunner("`derive` or `rules` uses `file`")
    for name in (name for name in load.replaced if find(_columns(work, query), name) is None):
        raise NeedsRunner(f"the source lacks `{name}`, which `derive` replaces")
    for name, expression in load.derive.items():
        listed = {column.lower(): quote(column) for column in _columns(work, query).names}
        listed[name.lower()] = f"{_expression(expression.render(context.scope, 'duckdb'))} as {quote(name)}"
        query = f"select {', '.join(listed.values())}, {ROW} from ({query})"
    columns = _columns(work, query)
    if load.file_source:
        columns = pa.schema(sorted(columns, key=lambda column: column.name == "_file"))
    for name in (name for name in load.key if find(columns, name) is None):
        raise Failure(f"`key` names `{name}`, which the rows lack.{suggest(name, columns.names)}")
    rejected = [f"not ({_expression(rule.render(context.scope, 'duckdb'))})" for rule in load.rules.values()]
    rejected += [f"{quote(name)} is null" for name in load.key]
    return from_query(context, table, query, columns, rejected)


def _columns(work: Work, query: str) -> pa.Schema:
    columns = work.columns(query)
    return columns.remove(len(columns) - 1)


def _expression(sql: str) -> str:
    tree: exp.Select = translate.parse(f"select ({sql}\n) as x", "duckdb")
    return translate.write(tree.expressions[0].this)
