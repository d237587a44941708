"""The `compute` section: the Dask and Spark clusters that can run a job's units."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, TypeAlias

from tidebook.config.model import EMPTY, Complaint, Model
from tidebook.config.scalars import Positive
from tidebook.templates import Text

LOCAL = "local"
SPARK_LOCAL = r"local(\[(\*|[1-9][0-9]*)(, *[0-9]+)?\])?"
SPARK_FIXED = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.variable.substitute": "false",
}
"""The Spark properties that a project cannot change."""


class DaskCompute(Model):
    """A Dask cluster, at an address or started for the run."""

    TAGS = ("dask",)

    dask: Annotated[Text, "A scheduler's address, as in tcp://host:8786, or `local` to start workers for the run."]
    workers: Annotated[Positive | None, "With `local`: the number of worker processes. Default: one per core."] = None
    threads: Annotated[Positive, "With `local`: the units that each worker runs at once."] = 2

    def complaints(self) -> Iterator[Complaint]:
        if self.dask.is_constant and self.dask.source != LOCAL:
            if ":" not in self.dask.source:
                yield "dask", f"`{self.dask.source}` is neither `{LOCAL}` nor an address such as tcp://host:8786."
            for key in filter(self.given, ("workers", "threads")):
                yield key, f"`{key}` works only with `dask: {LOCAL}`. Set it on the cluster itself."


class SparkCompute(Model):
    """A Spark cluster or local session."""

    TAGS = ("spark",)

    spark: Annotated[Text, "A master URL such as local[*] or spark://host:7077, or a Spark Connect URL, sc://host."]
    warehouse: Annotated[Text, "The folder of the tables. Spark and the runner must both reach it."] = Text.literal(
        "spark-warehouse"
    )
    dialect: Annotated[Literal["duckdb", "spark"], "The SQL dialect that jobs are written in."] = "duckdb"
    settings: Annotated[Mapping[str, Text], "Spark properties, such as spark.driver.memory."] = EMPTY

    def complaints(self) -> Iterator[Complaint]:
        if self.spark.is_constant and not re.fullmatch(rf"{SPARK_LOCAL}|yarn|\w+://.+", self.spark.source):
            yield (
                "spark",
                f"`{self.spark.source}` is not a Spark address. Write local[*], spark://host:7077 or sc://host.",
            )
        elif self.spark.is_constant and not self.spark.source.startswith(LOCAL) and not self.given("warehouse"):
            yield "spark", "A cluster needs `warehouse`: a folder that it and the runner both reach by the same path."
        for name in self.settings:
            if name in SPARK_FIXED:
                yield (
                    "settings",
                    f"`{name}` is fixed at {SPARK_FIXED[name]}, so that values arrive unchanged. Remove it.",
                )
            elif not name.startswith("spark."):
                yield "settings", f"`{name}` is not a Spark property. Their names begin with `spark.`."


Compute: TypeAlias = DaskCompute | SparkCompute
