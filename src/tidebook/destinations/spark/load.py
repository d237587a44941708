"""A load that Spark does alone: it reads, shapes, counts and writes, and no row reaches the runner."""

import pyarrow as pa
from sqlglot import exp

from tidebook.config.files import FileSource
from tidebook.config.tables import TableDestination, TableSource
from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import DestinationState
from tidebook.destinations.spark import files
from tidebook.destinations.spark.destination import SparkWriter
from tidebook.destinations.spark.incoming import Incoming, NeedsRunner, check_distinct, from_query
from tidebook.destinations.table.incoming import ROW
from tidebook.engines.columns import UNIT, find
from tidebook.engines.spark import translate
from tidebook.engines.spark.choice import spark_of
from tidebook.engines.spark.database import SparkDatabase
from tidebook.engines.spark.table import Table
from tidebook.engines.spark.types import quote, quote_all, stored
from tidebook.engines.spark.work import Work
from tidebook.errors import Failure, suggest
from tidebook.rows.types import arrow_type
from tidebook.sources.table.source import unit_query
from tidebook.task import Outcome


def load_in_spark(context: UnitContext) -> Outcome | None:
    """None if the runner has to read the rows and hand them over."""
    assert isinstance(context.load.to, TableDestination)
    writer = SparkWriter(context, context.load.to)
    seen = writer.begin(context)
    with writer.table(context) as table:
        try:
            rows = _read(context, table, seen)
        except NeedsRunner as why:
            message = f"{context.unit.job}: the runner reads the rows and hands them to Spark, because {why}."
            context.resources.get(("spark notice", message), lambda: context.log.notice(message))
            return None
        if rows.tally.rows < context.load.min_rows:
            raise Failure(f"The source gave {rows.tally.rows:,} rows, and `min_rows` is {context.load.min_rows:,}.")
        return writer.write(context, table, seen, rows)


def _read(context: UnitContext, table: Table, seen: DestinationState) -> Incoming:
    source = context.load.from_
    for key in filter(context.load.given, ("flatten", "encrypt")):
        raise NeedsRunner(f"the job has `{key}`")
    if isinstance(source, FileSource):
        with files.reading(context, table.work, source, seen) as query:
            return _shaped(context, table, query)
    if not isinstance(source, TableSource) or not spark_of(context, source.connection):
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


def _shaped(context: UnitContext, table: Table, query: str) -> Incoming:
    """The query has ROW last."""
    job, work = context.load, table.work
    assert isinstance(job.to, TableDestination)
    for name, declared in job.columns.items():
        column = find(_columns(work, query), name)
        if name in job.derive or column is None or column.type != stored(arrow_type(declared)):
            raise NeedsRunner(f"`columns` changes the type of `{name}`")
    if any(path[0] == "file" for sql in (*job.derive.values(), *job.rules.values()) for path in sql.names):
        raise NeedsRunner("`derive` or `rules` uses `file`")
    for name in (name for name in job.replaced if find(_columns(work, query), name) is None):
        raise NeedsRunner(f"the source lacks `{name}`, which `derive` replaces")
    for name, expression in job.derive.items():
        listed = {column.lower(): quote(column) for column in _columns(work, query).names}
        listed[name.lower()] = f"{_expression(expression.render(context.scope, 'duckdb'))} as {quote(name)}"
        query = f"select {', '.join(listed.values())}, {ROW} from ({query})"
    columns = _columns(work, query)
    if isinstance(job.from_, FileSource):
        columns = pa.schema(sorted(columns, key=lambda column: column.name == "_file"))
    for name in (name for name in job.to.key if find(columns, name) is None):
        raise Failure(f"`key` names `{name}`, which the rows lack.{suggest(name, columns.names)}")
    rejected = [f"not ({_expression(rule.render(context.scope, 'duckdb'))})" for rule in job.rules.values()]
    rejected += [f"{quote(name)} is null" for name in job.to.key]
    return from_query(context, table, query, columns, rejected)


def _columns(work: Work, query: str) -> pa.Schema:
    columns = work.columns(query)
    return columns.remove(len(columns) - 1)


def _expression(sql: str) -> str:
    tree: exp.Select = translate.parse(f"select ({sql}\n) as x", "duckdb")
    return translate.write(tree.expressions[0].this)
