"""From a `from` or `to` section to its connector. Each is imported only when used, to keep start-up short."""

from tidebook.config.connectors import import_object
from tidebook.config.job import Load
from tidebook.connectors.context import ConnectorContext
from tidebook.connectors.receipts import Destination, Sink, Source
from tidebook.engines.address import address_of


def open_source(context: ConnectorContext, load: Load) -> Source:
    assert load.from_
    source: Source = import_object(load.from_.CONNECTOR)(context, load.from_)
    return source


def open_sink(context: ConnectorContext, load: Load) -> Sink:
    return open_destination(context, load)


def open_destination(context: ConnectorContext, load: Load) -> Destination:
    assert load.to
    table = load.table_destination
    connector = address_of(context, table.connection).engine.table_destination if table else load.to.CONNECTOR
    destination: Destination = import_object(connector)(context, load.to)
    return destination
