"""All that a plug-in needs to declare a source or a destination. See "Write a connector" in the manual."""

from tidebook.config.connectors import DestinationConfig, SourceConfig
from tidebook.context import ConnectorContext, UnitContext
from tidebook.errors import Failure, Transient
from tidebook.load.destination import Change, ChangeSet, Destination, RejectsUpdate, Transaction, empty_rebuild
from tidebook.load.rejects import Rejects
from tidebook.load.schema import SchemaChange
from tidebook.receipts import DestinationState, Receipt, Tally
from tidebook.rows.batches import Origin, text_batch
from tidebook.rows.records import python_batch
from tidebook.rows.tallies import tally
from tidebook.sources.source import Source
from tidebook.templates import FilePath, Text

__all__ = [
    "Change",
    "ChangeSet",
    "ConnectorContext",
    "Destination",
    "DestinationConfig",
    "DestinationState",
    "Failure",
    "FilePath",
    "Origin",
    "Receipt",
    "Rejects",
    "RejectsUpdate",
    "SchemaChange",
    "Source",
    "SourceConfig",
    "Tally",
    "Text",
    "Transaction",
    "Transient",
    "UnitContext",
    "empty_rebuild",
    "python_batch",
    "tally",
    "text_batch",
]
