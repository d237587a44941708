"""One piece of work in Spark: its calls can be cancelled, its errors are plain, and its views go when it ends."""

import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeAlias

import pyarrow as pa

from tidebook.context import ConnectorContext, UnitContext
from tidebook.engines.spark import types
from tidebook.engines.spark.application import Application
from tidebook.engines.spark.choice import spark_table
from tidebook.engines.spark.warehouse import Warehouse
from tidebook.errors import Failure, TidebookError, Transient

Frame: TypeAlias = Any
"""A DataFrame, classic or Connect. Only SQL text is passed to one, since their Column types differ."""

_PASSING = re.compile(
    r"FAILED_READ_FILE\.FILE_NOT_EXIST|FileNotFoundException|ExecutorLostFailure|FetchFailed|"
    r"CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND|UNAVAILABLE|RETRIES_EXCEEDED"
)


class Work(ExitStack):
    def __init__(self, context: ConnectorContext) -> None:
        super().__init__()
        self.context, self.warehouse = context, Warehouse(context)
        self._application = Application.of(context, self.warehouse.config, _zone_of(context))
        self._inside = False

    @contextmanager
    def calling(self) -> Iterator[Any]:
        """Everything that touches Spark or a frame stands in this."""
        if self._inside:
            yield self._application.session
            return
        tag, ended = f"tidebook-{secrets.token_hex(8)}", threading.Event()

        def cancel() -> None:
            # Again and again, since a job that is still being planned cannot be cancelled yet.
            while not ended.wait(0.2):
                with suppress(Exception):
                    self._application.cancel(tag)

        try:
            self.context.stop.check()
            spark = self._application.session
            self._inside = True
            try:
                with (
                    self._application.tagging(tag),
                    self.context.stop.calling(threading.Thread(target=cancel, daemon=True).start),
                ):
                    yield spark
            finally:
                ended.set()
                self._inside = False
        except Exception as error:
            is_gone = isinstance(error, ConnectionError) or type(error).__name__ == "Py4JNetworkError"
            if not is_gone and not type(error).__module__.startswith(("pyspark", "py4j", "grpc")):
                raise
            self.context.stop.check()
            if is_gone:
                raise Failure("Spark has ended. If it ran out of memory, raise `spark.driver.memory`.") from error
            raise _explained(error) from error

    def sql(self, query: str) -> Frame:
        with self.calling() as spark:
            return spark.sql(query)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with self.calling() as spark:
            return [tuple(row) for row in spark.sql(query).collect()]

    def columns(self, query: str) -> pa.Schema:
        with self.calling() as spark:
            return types.from_spark(spark.sql(query).schema)

    def view(self, frame: Frame) -> str:
        """A name for the frame that no other thread uses. The files that it reads are listed now."""
        name = f"tidebook_{secrets.token_hex(8)}"
        with self.calling() as spark:
            frame.createTempView(name)
        self.callback(_drop_view, spark, name)
        return name

    def read(self, path: str, columns: pa.Schema, format: str = "parquet") -> str:
        with self.calling() as spark:
            reader = spark.read.format(format).schema(types.columns_sql(columns))
            return self.view(reader.load(unglobbed(self.warehouse.url(path))))

    def write(self, query: str, path: str) -> None:
        with self.calling() as spark:
            spark.sql(query).write.parquet(self.warehouse.url(path))
        if self.warehouse.store.entries(path) is None:
            raise Failure(
                f"Spark wrote to {self.warehouse.url(path)}, and the runner finds nothing there. "
                "Set `warehouse` to a folder that both reach by the same path."
            )


def _zone_of(context: ConnectorContext) -> str:
    """Threads share a session, so its zone is chosen once. For a load out of Spark, it is a source, and in UTC."""
    is_jobs_own = isinstance(context, UnitContext) and (not context.load.from_ or spark_table(context, context.load))
    return context.sql_zone.key if isinstance(context, UnitContext) and is_jobs_own else "UTC"


def unglobbed(url: str) -> str:
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", url)


def _drop_view(spark: Any, name: str) -> None:
    with suppress(Exception):  # It goes with the session anyway.
        spark.catalog.dropTempView(name)


def _explained(error: Exception) -> TidebookError:
    """Without the plan and the Java stack, which run to pages."""
    text = str(getattr(error, "java_exception", error))
    cause = re.split(r"\s*SQLSTATE|\n\tat |\n+JVM stacktrace|\n== ", text)[0].strip()
    cause = re.sub(r"`?tidebook_[0-9a-f]{16}`?\.", "", cause)
    return (Transient if _PASSING.search(text) else Failure)(f"Spark: {cause[:1000]}")
