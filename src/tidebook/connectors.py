"""All that a plug-in needs to declare a source, a destination or an engine. See "Write a connector" in the manual."""

from typing import Annotated

from tidebook.config import connectors
from tidebook.config.connectors import Mode, SourceConfig
from tidebook.config.model import Complaint
from tidebook.context import ConnectorContext, UnitContext
from tidebook.engines.database import Database
from tidebook.engines.engine import Engine
from tidebook.engines.session import Pool, Session
from tidebook.errors import Failure, Transient
from tidebook.load.destination import Change, ChangeSet, Destination, RejectsUpdate, Transaction, empty_rebuild
from tidebook.load.rejects import Rejects
from tidebook.load.schema import SchemaChange
from tidebook.load.schema import combined as combine_schemas
from tidebook.planning.units import Unit
from tidebook.receipts import DestinationState, Receipt, Tally
from tidebook.rows.batches import Origin, text_batch
from tidebook.rows.records import python_batch
from tidebook.rows.tallies import tally
from tidebook.sources.source import Source
from tidebook.templates import Credential, FilePath, Text

__all__ = [
    "Change",
    "ChangeSet",
    "Complaint",
    "ConnectorContext",
    "Credential",
    "Database",
    "Destination",
    "DestinationConfig",
    "DestinationState",
    "Engine",
    "Failure",
    "FilePath",
    "Origin",
    "Pool",
    "Receipt",
    "Rejects",
    "RejectsUpdate",
    "SchemaChange",
    "Session",
    "Source",
    "SourceConfig",
    "Tally",
    "Text",
    "Transaction",
    "Transient",
    "Unit",
    "UnitContext",
    "combine_schemas",
    "empty_rebuild",
    "python_batch",
    "tally",
    "text_batch",
]


class DestinationConfig(connectors.DestinationConfig):
    """The base of a plug-in's section under `to`. It has the keys that Tidebook's messages tell users to set."""

    mode: Annotated[Mode | None, "How rows are written. Default: replace."] = None
    allow_empty: Annotated[bool, "Let a re-run that finds no rows remove the unit's earlier rows."] = False
    shared: Annotated[bool, "Accept rows that jobs outside this project loaded."] = False
