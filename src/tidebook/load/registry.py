"""From a `from` or `to` section to its connector. Each is imported only when used, to keep start-up short."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tidebook.config.connectors import import_object
from tidebook.config.job import Load
from tidebook.context import ConnectorContext
from tidebook.engines.address import address_of

if TYPE_CHECKING:
    from tidebook.load.destination import Destination, Sink
    from tidebook.sources.source import Source


def open_source(context: ConnectorContext, load: Load) -> Source[Any]:
    assert load.from_
    source: Source[Any] = import_object(load.from_.CONNECTOR)(context, load.from_)
    return source


def open_sink(context: ConnectorContext, load: Load) -> Sink[Any]:
    if table := load.table_destination:
        address_of(context, table.connection).engine.check_mode(table.write_mode)
    return open_destination(context, load)


def open_destination(context: ConnectorContext, load: Load) -> Destination[Any]:
    assert load.to
    table = load.table_destination
    connector = address_of(context, table.connection).engine.table_destination if table else load.to.CONNECTOR
    destination: Destination[Any] = import_object(connector)(context, load.to)
    return destination
