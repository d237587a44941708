"""What Tidebook needs from a place that holds files."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from io import BufferedReader
from typing import BinaryIO, NamedTuple, cast

from tidebook.errors import Failure


class Entry(NamedTuple):
    path: str
    is_folder: bool
    size: int = 0
    modified: float | None = None
    """Seconds since the epoch. None where a file cannot be seen until it is whole."""
    version: str = ""
    """Changes whenever the store can tell that the file was written."""


class Store(ABC):
    """Paths have forward slashes and start at the store's root, which is the empty path.

    Errors are Failure or Transient. Threads share one store.
    """

    requests_at_once = 1

    @abstractmethod
    def describe(self, path: str) -> str:
        """The path as messages show it, without credentials."""

    @abstractmethod
    def entries(self, folder: str, wanted: Callable[[str], object] = bool) -> list[Entry] | None:
        """What is directly in the folder and has a `wanted` name. None if there is no such folder."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Raises Missing if there is no such file."""

    def identity(self, path: str) -> str | None:
        """What a file keeps when it is renamed, and no other file has. None if the store knows no such thing."""
        return None

    def checksum(self, path: str) -> str:
        with self.open(path) as content:
            return checksum_of(content)

    @abstractmethod
    def commit(self, content: BinaryIO, path: str, temporary: str, confirm: Callable[[], None]) -> None:
        """Make the file appear whole or not at all, unless `confirm` raises at the last moment.

        A store that has to write it elsewhere first uses `temporary`, which is left behind only by a kill.
        """

    @abstractmethod
    def delete(self, path: str) -> None:
        """It is no error if the file is not there."""

    def delete_folder(self, folder: str) -> None:
        """With all that is in it, one file at a time."""
        for entry in self.entries(folder) or ():
            (self.delete_folder if entry.is_folder else self.delete)(entry.path)

    def still_open(self, paths: Collection[str]) -> set[str]:
        """Those of the files that a program is known to have open for writing."""
        return set()

    def read(self, path: str) -> bytes | None:
        try:
            with self.open(path) as stream:
                return stream.read()
        except Missing:
            return None


class Missing(Failure):
    def __init__(self, place: str) -> None:
        super().__init__(
            f"{place} is not there. It will be loaded when it comes; if it should be there, check `files`."
        )


def checksum_of(content: BinaryIO) -> str:
    return f"sha256:{hashlib.file_digest(cast(BufferedReader, content), 'sha256').hexdigest()}"
