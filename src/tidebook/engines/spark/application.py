"""Starts a local Spark, or connects to a cluster or a Spark Connect server."""

from __future__ import annotations

import logging
import os
import re
import shutil
import signal
import subprocess
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tidebook.config.compute import SPARK_FIXED, SPARK_LOCAL, SparkCompute
from tidebook.context import ConnectorContext
from tidebook.errors import Failure, Transient, needs_extra

_LOCAL_SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    # Without its native library, Hadoop starts a `chmod` process for each file, so avoid needless files.
    "spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    "spark.hadoop.mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
}
_READ_AT_LAUNCH = re.compile(r"spark\.(master|driver\.|jars|files$|kerberos\.)")
"""Only these go on Java's command line, which every user of the machine can see."""
_starting = threading.Lock()


class Application:
    """The Spark session that a run's units share, one for each time zone. It starts when it is first needed."""

    def __init__(self, url: str, settings: dict[str, str], zone: str = "UTC") -> None:
        self._url, self._settings, self._zone = url, settings, zone
        self._is_remote = url.startswith("sc://")
        self._session: Any = None
        self._stop: Callable[[], None] | None = None

    @staticmethod
    def of(context: ConnectorContext, config: SparkCompute, zone: str) -> Application:
        url = config.spark.render(context.scope)
        for token in re.findall(r";token=([^;]+)", url):
            context.scope.secrets.add(token)
        settings = {name: value.render(context.scope) for name, value in config.settings.items()}
        name = ("spark", url, zone, *sorted(settings.items()))
        return context.resources.get(name, lambda: Application(url, settings, zone))

    @property
    def session(self) -> Any:
        with _starting:
            if self._session is None:
                with needs_extra("spark", "Spark"):
                    from pyspark.logger import PySparkLogger
                # These print each failed query in full, unmasked.
                for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
                    PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
                session = self._connect() if self._is_remote else self._start()
                for name, value in {**SPARK_FIXED, "spark.sql.session.timeZone": self._zone}.items():
                    session.conf.set(name, value)
                self._session = session
        return self._session

    @contextmanager
    def tagging(self, tag: str) -> Iterator[None]:
        """Mark the jobs that this thread starts. A classic session's own tags cannot be cancelled from another."""
        session = self.session
        (session.addTag if self._is_remote else session.sparkContext.addJobTag)(tag)
        try:
            yield
        finally:
            (session.removeTag if self._is_remote else session.sparkContext.removeJobTag)(tag)

    @contextmanager
    def as_active_session(self) -> Iterator[None]:
        """Make it this thread's active session, to which Spark Connect binds a checkpoint. No public call does that."""
        active = type(self.session)._active_session if self._is_remote else threading.local()
        before, active.session = getattr(active, "session", None), self.session
        try:
            yield
        finally:
            active.session = before

    def cancel(self, tag: str) -> None:
        (self._session.interruptTag if self._is_remote else self._session.sparkContext.cancelJobsWithTag)(tag)

    def _connect(self) -> Any:
        with needs_extra("spark", "Spark Connect"):
            from pyspark.errors import PySparkException
            from pyspark.sql.connect.client.retries import DefaultPolicy
            from pyspark.sql.connect.session import SparkSession

        session: Any = SparkSession(self._url)
        warnings.filterwarnings("ignore", r"\[RETRIES_EXCEEDED")  # The error that follows says it.
        # The default is to wait ten minutes for a server that is down.
        session.client.set_retry_policies([DefaultPolicy(max_retries=4)])
        try:
            _ = session.version
        except PySparkException as error:
            session.client.close()
            raise Transient(
                f"Spark Connect does not answer at {self._url.partition(';')[0]}. Check the address under `compute`."
            ) from error
        self._stop = session.stop
        for name, value in self._settings.items():
            session.conf.set(name, value)
        return session

    def _start(self) -> Any:
        from pyspark import SparkConf, SparkContext
        from pyspark.sql import SparkSession

        settings = {"spark.master": self._url, "spark.app.name": "tidebook", "spark.ui.showConsoleProgress": "false"}
        settings |= (_LOCAL_SETTINGS if re.fullmatch(SPARK_LOCAL, self._url) else {}) | self._settings
        if (spark := SparkContext._active_spark_context) is None:
            gateway = SparkContext._gateway or _launch(settings)
            handler = signal.getsignal(signal.SIGINT)
            spark = SparkContext(conf=SparkConf(False).setAll(list(settings.items())), gateway=gateway)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, handler)  # PySpark takes Ctrl-C for itself.
            spark.setLogLevel("OFF")
            self._stop = spark.stop
        elif spark.master != self._url:
            raise Failure(
                f"This process already runs Spark on {spark.master}, and cannot also use {self._url}. "
                "Run the jobs of each compute separately, or use Spark Connect."
            )
        session = SparkSession.builder.getOrCreate().newSession()
        for name, value in settings.items():
            if name.startswith("spark.sql.") and session.conf.isModifiable(name):
                session.conf.set(name, value)
        return session

    def close(self) -> None:
        if self._stop:
            with suppress(Exception):  # Spark may have died already.
                self._stop()


def _launch(settings: dict[str, str]) -> Any:
    """Start the JVM, which ends when this process does. Its output is kept only to explain a failed start."""
    from pyspark import SparkConf
    from pyspark.errors import PySparkRuntimeError
    from pyspark.java_gateway import launch_gateway

    if not os.environ.get("JAVA_HOME") and not shutil.which("java"):
        raise Failure("Spark needs Java 17 or later. Install it, or set JAVA_HOME.")
    conf = SparkConf(False).setAll([pair for pair in settings.items() if _READ_AT_LAUNCH.match(pair[0])])
    # If Java dies, Py4J logs a traceback for each call, and on the root logger.
    logging.getLogger().addFilter(lambda record: "py4j" not in record.pathname)
    reading, writing = os.pipe()
    output: deque[str] = deque(maxlen=40)

    def drain() -> None:
        with os.fdopen(reading, errors="replace") as lines:
            output.extend(line.strip() for line in lines if not line.startswith(("\t", "WARNING")))

    (drainer := threading.Thread(target=drain, daemon=True)).start()
    try:
        try:
            return launch_gateway(conf, {"stdout": writing, "stderr": subprocess.STDOUT})  # type: ignore[no-untyped-call]
        finally:
            os.close(writing)
    except PySparkRuntimeError as error:
        drainer.join(5)
        raise Failure(f"Spark did not start. {' '.join(list(output)[-4:])}") from error
