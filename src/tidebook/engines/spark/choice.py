"""Whether a connection stands for Spark. Every job asks, so this imports nothing heavy."""

from tidebook.config.compute import SparkCompute
from tidebook.config.job import Job
from tidebook.config.references import unknown_compute
from tidebook.config.tables import TableDestination
from tidebook.errors import Failure
from tidebook.planning.parameters import COMPUTE
from tidebook.task import Site
from tidebook.templates import to_text


def spark_of(site: Site, connection: str = "warehouse") -> SparkCompute | None:
    """By the parameter and not the task, since queries, gates and receipts must look in the same place."""
    if connection != "warehouse" or not (name := parameter(site, COMPUTE)):
        return None
    if name not in (known := site.project.compute_in(site.environment)):
        raise Failure(unknown_compute(name, known))
    return compute if isinstance(compute := known[name], SparkCompute) else None


def spark_table(site: Site, job: Job) -> TableDestination | None:
    """The job's destination, if it is in Spark."""
    return job.to if isinstance(job.to, TableDestination) and spark_of(site, job.to.connection) else None


def parameter(site: Site, name: str) -> str:
    return to_text(site.scope.lookup(name) or "") if name in site.scope.values else ""


def chosen_format(site: Site) -> str | None:
    if (name := parameter(site, "hive.storage_format").lower()) and name not in ("parquet", "orc"):
        raise Failure(f"On Spark, `hive.storage_format` cannot be `{name}`. Choose parquet or orc.")
    return name or None
