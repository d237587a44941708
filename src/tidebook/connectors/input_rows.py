"""Reading the rows of `each_row` and `lookup` as template values."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from decimal import Decimal

import msgspec
import pyarrow as pa

from tidebook.config.files import FileSource
from tidebook.config.formats import Reading
from tidebook.config.inputs import RowQuery
from tidebook.config.job import Job
from tidebook.config.model import fields
from tidebook.config.tables import TableName
from tidebook.connectors.databases.opening import open_reader
from tidebook.connectors.databases.statements import only_query
from tidebook.connectors.detached import detached_task
from tidebook.connectors.files.source import FileReader
from tidebook.connectors.protocol import Seen
from tidebook.connectors.rows import connect_duckdb, stage
from tidebook.errors import Failure
from tidebook.planning.units import ALWAYS, Unit
from tidebook.task import Site
from tidebook.templates import Value, to_value

_JSON = msgspec.json.Decoder(float_hook=Decimal)


@contextmanager
def open_rows(site: Site, query: RowQuery) -> Iterator[pa.RecordBatchReader]:
    with _from_files(site, query) if query.files else _from_database(site, query) as reader:
        yield reader


def values(batches: Iterable[pa.RecordBatch], names: list[str], zone: tzinfo) -> Iterator[dict[str, Value]]:
    for batch in batches:
        columns = [_cells(batch.column(batch.schema.names.index(name))) for name in names]
        for row in range(batch.num_rows):
            yield {name: to_value(cells[row], zone) for name, cells in zip(names, columns, strict=True)}


def _cells(column: pa.Array) -> list[object]:
    if isinstance(column.type, pa.JsonType):
        return [text and _JSON.decode(text) for text in column.to_pylist()]
    # Python's times end at microseconds.
    cells: list[object] = (column.cast(pa.string()) if getattr(column.type, "unit", "") == "ns" else column).to_pylist()
    return cells


@contextmanager
def _from_database(site: Site, query: RowQuery) -> Iterator[pa.RecordBatchReader]:
    with open_reader(site, query.connection or "warehouse") as session:
        known = None
        if query.sql:
            sql = query.sql.render(site.scope, session.dialect)
        else:
            assert query.table
            name = session.locate(TableName.parse(query.table.render(site.scope)))
            if (known := session.columns(name)) is None:
                raise Failure(f"{session.label} has no table `{name}`. If another job loads it, run that job first.")
            where = f" where {query.where.render(site.scope, session.dialect)}" if query.where else ""
            sql = f"select * from {session.table_sql(name)}{where}"
        yield session.read(only_query(sql, session.dialect), known)


@contextmanager
def _from_files(site: Site, query: RowQuery) -> Iterator[pa.RecordBatchReader]:
    reading = {key: value for key, value in query.items() if key in fields(Reading)}
    assert query.files
    source = FileSource(files=query.files, connection=query.connection, **reading)
    with detached_task(site, Job(from_=source).named("input"), Unit("input", (), ALWAYS)) as task:
        staged = stage(task, FileReader(task, source).read(task, Seen(())), None)
        if staged.rejected:
            first = next(iter(staged.rejects())).to_pylist()[0]
            raise Failure(f"{first['file']}, line {first['line']}: {first['reason']}. Mend the file.")
        if not query.where or not staged.count:
            yield staged.reader()
            return
        import duckdb

        try:
            with connect_duckdb(enable_external_access=False) as connection:
                rows = connection.from_arrow(staged.reader()).filter(query.where.render(site.scope, "duckdb"))
                table = rows.to_arrow_table().cast(staged.schema)
        except duckdb.Error as error:
            raise Failure(f"In `where`: {error}") from error
        yield table.to_reader()
