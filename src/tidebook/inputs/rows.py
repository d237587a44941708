"""Reading the rows of `each_row` and `lookup` as template values."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from decimal import Decimal

import msgspec
import pyarrow as pa

from tidebook.config.row_queries import RowQuery
from tidebook.context import ConnectorContext
from tidebook.engines.opening import open_reader
from tidebook.engines.user_sql import prepare_user_sql
from tidebook.inputs.files import AS_WRITTEN, file_rows
from tidebook.sql.statements import only_query
from tidebook.templates import Value, to_value

_JSON = msgspec.json.Decoder(float_hook=Decimal)


@contextmanager
def open_rows(context: ConnectorContext, query: RowQuery) -> Iterator[pa.RecordBatchReader]:
    with file_rows(context, query) if query.files else _from_database(context, query) as reader:
        yield reader


def values(batches: Iterable[pa.RecordBatch], names: list[str], zone: tzinfo) -> Iterator[dict[str, Value]]:
    for batch in batches:
        indexes = map(batch.schema.names.index, names)
        columns = [_cells(batch.field(index), batch.column(index)) for index in indexes]
        for row in range(batch.num_rows):
            yield {name: to_value(cells[row], zone) for name, cells in zip(names, columns, strict=True)}


def _cells(field: pa.Field, column: pa.Array) -> list[object]:
    if field.metadata == AS_WRITTEN:
        return [text and Decimal(text) for text in column.to_pylist()]
    if isinstance(column.type, pa.JsonType):
        return [text and _JSON.decode(text) for text in column.to_pylist()]
    # Python's times end at microseconds.
    cells: list[object] = (column.cast(pa.string()) if getattr(column.type, "unit", "") == "ns" else column).to_pylist()
    return cells


@contextmanager
def _from_database(context: ConnectorContext, query: RowQuery) -> Iterator[pa.RecordBatchReader]:
    with open_reader(context, query.connection or "warehouse") as session:
        known = None
        if query.sql:
            sql = query.sql.render_marked(context.scope, session.dialect)
        else:
            assert query.table
            name, known = session.require_table(query.table.render(context.scope))
            where = f" where {query.where.render_marked(context.scope, session.dialect)}" if query.where else ""
            sql = f"select * from {session.table_sql(name)}{where}"
        yield session.read(prepare_user_sql(session, only_query(sql, session.dialect)), known)
