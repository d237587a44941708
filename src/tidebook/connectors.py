"""All that a plug-in needs to declare a source, a destination or an engine. See "Write a connector" in the manual."""

from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

from tidebook.config import connectors
from tidebook.config.connectors import Mode, SourceConfig
from tidebook.config.model import Complaint
from tidebook.context import ConnectorContext, UnitContext
from tidebook.engines.engine import Engine
from tidebook.errors import Failure, Transient
from tidebook.load.rejects import Rejects
from tidebook.planning.units import Unit
from tidebook.receipts import DestinationState, Receipt, Tally
from tidebook.sources.source import Source
from tidebook.templates import Credential, FilePath, Text

if TYPE_CHECKING:
    from tidebook.engines.database import Database
    from tidebook.engines.session import Pool, Session
    from tidebook.load.destination import Change, ChangeSet, Destination, RejectsUpdate, Transaction, empty_rebuild
    from tidebook.load.schema import SchemaChange, combine_schemas
    from tidebook.rows.batches import Origin, text_batch
    from tidebook.rows.records import python_batch
    from tidebook.rows.tallies import tally

_SLOW_MODULES = (
    "rows.batches",
    "rows.records",
    "rows.tallies",
    "load.schema",
    "load.destination",
    "engines.session",
    "engines.database",
)
"""These import Arrow. Every command imports a plug-in's config, so they are imported only when a name needs them."""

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


def __getattr__(name: str) -> Any:
    for module in (import_module(f"tidebook.{path}") for path in _SLOW_MODULES if name in __all__):
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
