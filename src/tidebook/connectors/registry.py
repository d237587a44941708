"""From a `from` or `to` section to its connector. Each is imported only when used, to keep start-up short."""

from tidebook.config.connectors import import_object
from tidebook.config.job import Load
from tidebook.connectors.context import ConnectorContext
from tidebook.connectors.receipts import Destination, Sink, Source
from tidebook.engines.spark.choice import spark_table


def open_source(context: ConnectorContext, load: Load) -> Source:
    assert load.from_
    source: Source = import_object(load.from_.CONNECTOR)(context, load.from_)
    return source


def open_sink(context: ConnectorContext, load: Load) -> Sink:
    return open_destination(context, load)


def open_destination(context: ConnectorContext, load: Load) -> Destination:
    assert load.to
    if table := spark_table(context, load):
        from tidebook.destinations.spark.destination import SparkWriter

        return SparkWriter(context, table)
    destination: Destination = import_object(load.to.CONNECTOR)(context, load.to)
    return destination
