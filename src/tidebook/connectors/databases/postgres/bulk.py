"""Large reads from PostgreSQL go through ADBC, which makes no Python object for a row."""

from collections.abc import Iterator
from contextlib import closing, suppress

import adbc_driver_manager as adbc
import adbc_driver_postgresql  # type: ignore[import-untyped]
import pyarrow as pa

from tidebook.connectors.databases.address import Address
from tidebook.errors import Failure, Transient
from tidebook.task import StopSignal

_SETTINGS = {
    "timezone": "UTC",
    "datestyle": "ISO",
    "intervalstyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "client_encoding": "UTF8",
    "standard_conforming_strings": "on",
}
"""So that values are spelt the same, whatever the defaults of the server and the user."""

_BATCH_BYTES = 8 * 2**20


def setting_up(*, read_only: bool) -> str:
    settings = {**_SETTINGS, **({"default_transaction_read_only": "on"} if read_only else {})}
    return "select " + ", ".join(f"set_config('{name}', '{value}', false)" for name, value in settings.items())


def read_bulk(address: Address, query: str, stop: StopSignal) -> Iterator[pa.RecordBatch]:
    try:
        with (
            closing(adbc_driver_postgresql.connect(address.url)) as database,
            closing(adbc.AdbcConnection(database)) as connection,
            closing(adbc.AdbcStatement(connection)) as statement,
            stop.calling(lambda: _cancel(connection)),
        ):
            statement.set_sql_query(setting_up(read_only=True))
            statement.execute_update()
            statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            statement.set_sql_query(query)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as rows:
                yield from rows
    except (adbc.Error, OSError, pa.ArrowException) as error:
        stop.check()
        lost = any(sign in str(error) for sign in ("connection", "terminating", "conflict with recovery"))
        raise (Transient if lost else Failure)(f"{address.label}: {error}") from error


def _cancel(connection: adbc.AdbcConnection) -> None:
    with suppress(adbc.Error):
        connection.cancel()
