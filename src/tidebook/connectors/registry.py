"""From a `from` or `to` section to its connector. Each is imported only when used, to keep start-up short."""

from importlib import import_module
from typing import Any

from tidebook.config.job import Job
from tidebook.config.model import Model
from tidebook.connectors.protocol import Destination, Sink, Source
from tidebook.engines.spark.choice import spark_table
from tidebook.task import Site

_CONNECTORS = {
    "HttpSource": "sources.http.source:HttpReader",
    "HttpDestination": "destinations.http.egress:HttpWriter",
    "FileSource": "sources.files.source:FileReader",
    "FileDestination": "destinations.files.destination:open_writer",
    "TableSource": "sources.table.source:TableReader",
    "TableDestination": "destinations.table.destination:TableWriter",
    "PythonSource": "sources.python.source:PythonReader",
}


def open_source(site: Site, job: Job) -> Source:
    source: Source = _connector(job.from_)(site, job.from_)
    return source


def open_sink(site: Site, job: Job) -> Sink:
    sink: Sink = open_destination(site, job) if job.keeps_receipts else _connector(job.to)(site, job.to)
    return sink


def open_destination(site: Site, job: Job) -> Destination:
    if table := spark_table(site, job):
        from tidebook.engines.spark.destination import SparkWriter

        return SparkWriter(site, table)
    destination: Destination = _connector(job.to)(site, job.to)
    return destination


def _connector(section: Model | None) -> Any:
    module, name = _CONNECTORS[type(section).__name__].split(":")
    return getattr(import_module(f"tidebook.{module}"), name)
