"""Read-only queries."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tidebook.config.job import Job
from tidebook.errors import Failure, UsageError
from tidebook.runner.binding import Binding
from tidebook.runner.call import Call
from tidebook.runner.session import Session


class Table(NamedTuple):
    columns: list[str]
    rows: Iterable[Sequence[Any]]


@contextmanager
def query_ledger(session: Session, sql: str) -> Iterator[Table]:
    session.ledger.views.show(session.project.context)
    yield Table(*session.ledger.db.read_only(sql))


@contextmanager
def query_connection(session: Session, call: Call, connection: str, sql: str) -> Iterator[Table]:
    from tidebook.connectors.databases import read_query

    site = session.site(Binding(session, Job().named(""), call).scope)
    try:
        with read_query(site, connection, sql) as reader:
            yield Table(
                reader.schema.names,
                (row for batch in reader for row in zip(*map(column_values, batch.columns), strict=True)),
            )
    except Failure as error:
        raise UsageError(str(error)) from error


def column_values(column: Any) -> list[Any]:
    import pyarrow as pa

    # Python's times end at microseconds, so finer ones are shown as text rather than cut.
    values: list[Any] = (column.cast(pa.string()) if getattr(column.type, "unit", "") == "ns" else column).to_pylist()
    return values
