"""The sessions that a run's units share."""

from contextlib import AbstractContextManager
from typing import Literal, Protocol, TypeAlias

from tidebook.engines.database import Database
from tidebook.task import Site

Access: TypeAlias = Literal["read", "write", "hold"]
"""`hold` is `write` for a session that stays open until the run ends, and goes from thread to thread."""


class Pool(Protocol):
    def session(self, site: Site, access: Access) -> AbstractContextManager[Database]:
        """With `read`, the database itself refuses every change."""

    def close(self) -> None: ...
