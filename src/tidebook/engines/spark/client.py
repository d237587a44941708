"""Calls to Spark on behalf of one unit or command."""

import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa

from tidebook.context import ConnectorContext, UnitContext
from tidebook.engines.columns import UNIT
from tidebook.engines.spark import types
from tidebook.engines.spark.application import Application
from tidebook.engines.spark.compute import spark_destination
from tidebook.engines.spark.warehouse import Warehouse
from tidebook.errors import Failure, TidebookError, Transient
from tidebook.receipts import Tally

_TRANSIENT_ERRORS = re.compile(
    r"FAILED_READ_FILE\.FILE_NOT_EXIST|FileNotFoundException|ExecutorLostFailure|FetchFailed|"
    r"CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND|UNAVAILABLE|RETRIES_EXCEEDED"
)


class SparkClient(ExitStack):
    """Runs SQL in the run's shared Spark session, and drops the temporary views that it made when it is closed.

    It passes only SQL text to a DataFrame, since classic Spark and Spark Connect have different Column types.
    """

    def __init__(self, context: ConnectorContext) -> None:
        super().__init__()
        self.context, self.warehouse = context, Warehouse(context)
        self._application = Application.of(context, self.warehouse.config, _session_zone(context))
        self._in_session = False

    @contextmanager
    def session(self) -> Iterator[Any]:
        """The SparkSession. In the body, the stop signal cancels Spark's jobs, and Spark's errors become Tidebook's."""
        if self._in_session:
            yield self._application.session
            return
        tag, ended = f"tidebook-{secrets.token_hex(8)}", threading.Event()

        def cancel() -> None:
            # Repeated, since a job that is still being planned cannot be cancelled yet.
            while not ended.wait(0.2):
                with suppress(Exception):
                    self._application.cancel(tag)

        try:
            self.context.stop.check()
            spark = self._application.session
            self._in_session = True
            try:
                with (
                    self._application.tagging(tag),
                    self.context.stop.calling(threading.Thread(target=cancel, daemon=True).start),
                ):
                    yield spark
            finally:
                ended.set()
                self._in_session = False
        except Exception as error:
            is_gone = isinstance(error, ConnectionError) or type(error).__name__ == "Py4JNetworkError"
            if not is_gone and not type(error).__module__.startswith(("pyspark", "py4j", "grpc")):
                raise
            self.context.stop.check()
            if is_gone:
                raise Failure("Spark has ended. If it ran out of memory, raise `spark.driver.memory`.") from error
            raise _translate_error(error) from error

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        with self.session() as spark:
            return [tuple(row) for row in spark.sql(query).collect()]

    def schema_of(self, query: str) -> pa.Schema:
        with self.session() as spark:
            return types.from_spark(spark.sql(query).schema)

    def tallies(self, query: str, columns: pa.Schema) -> dict[str | None, Tally]:
        """The row count and checksum of each unit in a query's result. None stands for rows that no unit loaded."""
        found = self.fetch(f"select {UNIT}, count(*), {types.checksum_sql(columns)} from ({query}) group by 1")
        return {unit: types.tally_of(rows, total) for unit, rows, total in found}

    def view_of_query(self, query: str) -> str:
        with self.session() as spark:
            return self.create_view(spark.sql(query))

    def view_of_result(self, query: str, *, eager: bool = True) -> str:
        """A view of a query that runs only once: now, or without `eager` when the view is first read."""
        with self.session() as spark, self._application.as_active_session():
            return self.create_view(spark.sql(query).localCheckpoint(eager))

    def view_of_files(self, path: str, columns: pa.Schema, format: str = "parquet") -> str:
        """A view of the files that are now in a folder of the warehouse."""
        with self.session() as spark:
            reader = spark.read.format(format).schema(types.columns_sql(columns))
            return self.create_view(reader.load(escape_glob(self.warehouse.url(path))))

    def create_view(self, frame: Any) -> str:
        """Give a DataFrame a name that no other thread uses."""
        name = f"tidebook_{secrets.token_hex(8)}"
        with self.session() as spark:
            frame.createTempView(name)
        self.callback(_drop_view, spark, name)
        return name

    def write_partitions(self, query: str, path: str, format: str = "parquet") -> None:
        """Write a query's rows to a folder for each unit. Folders of other units stay as they are."""
        with self.session() as spark:
            writer = spark.sql(query).write.partitionBy(UNIT).option("partitionOverwriteMode", "dynamic")
            writer.save(self.warehouse.url(path), format, "overwrite")

    def write_parquet(self, query: str, path: str) -> None:
        with self.session() as spark:
            spark.sql(query).write.parquet(self.warehouse.url(path))
        if self.warehouse.store.entries(path) is None:
            raise Failure(
                f"Spark wrote to {self.warehouse.url(path)}, but the runner finds nothing there. "
                "Set `warehouse` to a folder that both reach by the same path."
            )


def _session_zone(context: ConnectorContext) -> str:
    """The job's zone, except in a load out of Spark: there Spark is a source, and sources are read in UTC."""
    if isinstance(context, UnitContext) and (not context.load.from_ or spark_destination(context, context.load)):
        return context.sql_zone.key
    return "UTC"


def escape_glob(url: str) -> str:
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", url)


def _drop_view(spark: Any, name: str) -> None:
    with suppress(Exception):  # It goes with the session anyway.
        spark.catalog.dropTempView(name)


def _translate_error(error: Exception) -> TidebookError:
    """Spark's message without the query plan and the Java stack trace, which run to pages."""
    text = str(getattr(error, "java_exception", error))
    cause = re.split(r"\s*SQLSTATE|\n\tat |\n+JVM stacktrace|\n== ", text)[0].strip()
    cause = re.sub(r"`?tidebook_[0-9a-f]{16}`?\.", "", cause)
    return (Transient if _TRANSIENT_ERRORS.search(text) else Failure)(f"Spark: {cause[:1000]}")
