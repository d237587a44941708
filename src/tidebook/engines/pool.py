"""The sessions that a run's units share."""

from contextlib import AbstractContextManager
from typing import Literal, Protocol, TypeAlias

from tidebook.connectors.context import ConnectorContext
from tidebook.engines.database import Database

Access: TypeAlias = Literal["read", "write", "hold"]
"""`hold` is `write` for a session that stays open until the run ends, and goes from thread to thread."""


class Pool(Protocol):
    def session(self, context: ConnectorContext, access: Access) -> AbstractContextManager[Database]:
        """With `read`, the database itself refuses every change."""

    def close(self) -> None: ...
