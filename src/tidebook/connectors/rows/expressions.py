"""`derive` and `rules`: the user's SQL, run over a chunk of rows in DuckDB."""

import re
from collections.abc import Mapping

import duckdb
import pyarrow as pa

from tidebook.connectors.rows.columns import standardize
from tidebook.connectors.rows.duck import Stream, calculator
from tidebook.connectors.rows.scalars import as_json, reader_for
from tidebook.errors import Failure
from tidebook.task import Task

_NOT_ONE_ROW = re.compile(r"WHERE clause cannot contain|UNNEST not supported", re.IGNORECASE)


def evaluate(task: Task, what: str, sql: str, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
    """One value for each row. `what` names the expression in an error."""
    # Rows come a chunk at a time, so a sum or a rank would be that of a chunk. WHERE refuses both.
    query = f"SELECT ({sql}\n) FROM _chunk WHERE true OR ({sql}\n) IS NULL"
    with calculator() as cursor, task.stop.calling(cursor.interrupt):
        try:
            if len(cursor.extract_statements(query)) > 1:
                raise Failure(f"{what} has more than one statement. Give it one SQL expression.")
            cursor.register("_chunk", Stream(pa.table(dict(columns) or {"_unit": pa.nulls(rows)})))
            relation = cursor.sql(query)
            kind, table = str(relation.types[0]), relation.to_arrow_table()
        except (duckdb.Error, OSError) as error:
            task.stop.check()
            raise Failure(f"{what} failed: {_explain(error, bool(task.job.encrypt))}") from None
    if table.shape != (rows, 1):
        raise Failure(f"{what} does not give one value for each row. Give it one SQL expression.")
    values = standardize(table.column(0).combine_chunks())
    if kind == "JSON":
        return as_json(values)
    return reader_for(pa.uuid(), lenient=False)(values) if kind == "UUID" else values


def _explain(error: Exception, has_secrets: bool) -> str:
    message = " ".join(str(error).split("\n\nLINE ")[0].split())
    if _NOT_ONE_ROW.search(message):
        return (
            "it may use only its own row. For aggregates, window functions or unnest, add a job that reads the table."
        )
    if isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException):
        return message
    if has_secrets:
        message = f"{type(error).__name__}, whose text is withheld because it could quote an encrypted column"
    return f"{message.rstrip('.')}. Put try(…) round the expression to get null for such rows."
