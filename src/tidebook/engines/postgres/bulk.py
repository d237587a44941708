"""Large reads from PostgreSQL go through ADBC, which makes no Python object for a row."""

from collections.abc import Iterator
from contextlib import closing, suppress

import adbc_driver_manager as adbc
import adbc_driver_postgresql  # type: ignore[import-untyped]
import pyarrow as pa

from tidebook.context import StopSignal
from tidebook.engines.address import Address
from tidebook.engines.postgres.connecting import application_name, settings_sql
from tidebook.errors import Failure, Transient

_BATCH_BYTES = 8 * 2**20


def read_bulk(address: Address, query: str, zone: str, stop: StopSignal) -> Iterator[pa.RecordBatch]:
    """In one transaction, which the settings do not outlast."""
    settings = settings_sql("local", timezone=zone, application_name=application_name(address))
    try:
        with (
            closing(adbc_driver_postgresql.connect(address.url)) as database,
            closing(adbc.AdbcConnection(database)) as connection,
            closing(adbc.AdbcStatement(connection)) as statement,
            stop.calling(lambda: _cancel(connection)),
        ):
            statement.set_sql_query(f"begin read only; {settings}")
            statement.execute_update()
            statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            statement.set_sql_query(query)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as rows:
                yield from rows
            statement.set_sql_query("rollback")
            statement.execute_update()
    except (adbc.Error, OSError, pa.ArrowException) as error:
        stop.check()
        lost = any(sign in str(error) for sign in ("connection", "terminating", "conflict with recovery"))
        raise (Transient if lost else Failure)(f"{address.label}: {error}") from error


def _cancel(connection: adbc.AdbcConnection) -> None:
    with suppress(adbc.Error):
        connection.cancel()
