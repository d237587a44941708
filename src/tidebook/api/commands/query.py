"""Read-only queries."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tidebook.errors import Failure, UsageError
from tidebook.runner.session import Session
from tidebook.task import Site


class Rows(NamedTuple):
    columns: list[str]
    rows: Iterable[Sequence[Any]]


@contextmanager
def query_ledger(session: Session, sql: str) -> Iterator[Rows]:
    session.ledger.views.show(session.project.context)
    yield Rows(*session.ledger.db.read_only(sql))


@contextmanager
def query_connection(site: Site, connection: str, sql: str) -> Iterator[Rows]:
    from tidebook.connectors.databases import read_query

    try:
        with read_query(site, connection, sql) as reader:
            yield Rows(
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
