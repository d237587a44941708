"""The interface of a file store, and helpers that the stores share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from tidebook.context import ConnectorContext
from tidebook.errors import Failure
from tidebook.templates import Text


class Entry(NamedTuple):
    """A file or a folder in a store."""

    path: str
    is_folder: bool
    size: int = 0
    modified: float | None = None
    """Seconds since the epoch. None in a store where a file is not visible until it is complete."""
    version: str = ""
    """Changes whenever the store can tell that the file was written."""


class Store(ABC):
    """A place that holds files, such as a local folder or a bucket.

    Paths have forward slashes and start at the store's root, which is the empty path. Errors are Failure or Transient.
    Threads share one store.
    """

    requests_at_once = 1
    """How many requests a caller should make in parallel."""

    @abstractmethod
    def describe(self, path: str) -> str:
        """The path as messages show it, without credentials."""

    @abstractmethod
    def entries(self, folder: str, wanted: Callable[[str], object] = bool) -> list[Entry] | None:
        """List what is directly in a folder and has a `wanted` name. None if there is no such folder."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """Look up one path. None if nothing is there."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Open a file for reading. Raises Missing if there is no such file."""

    def identity(self, path: str) -> str | None:
        """An id that a file keeps when it is renamed, and that no other file has. None if the store has none."""
        return None

    def checksum(self, path: str) -> str:
        with self.open(path) as content:
            return checksum_of(content)

    @abstractmethod
    def commit(self, content: BinaryIO, path: str, temporary: str, confirm: Callable[[], None]) -> None:
        """Write a file atomically. `confirm` is called at the last moment, and can prevent that by raising.

        A store that has to write the file elsewhere first uses `temporary`, which is left behind only by a kill.
        """

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete a file, if it exists."""

    def delete_folder(self, folder: str) -> None:
        """Delete a folder and all that is in it, one file at a time."""
        for entry in self.entries(folder) or ():
            (self.delete_folder if entry.is_folder else self.delete)(entry.path)

    def still_open(self, paths: Collection[str]) -> set[str]:
        """Those of the files that a program is known to have open for writing."""
        return set()

    def read(self, path: str) -> bytes | None:
        """Read a whole file. None if there is no such file."""
        try:
            with self.open(path) as stream:
                return stream.read()
        except Missing:
            return None


class Missing(Failure):
    """A file or folder does not exist."""

    def __init__(self, place: str) -> None:
        super().__init__(
            f"{place} is not there. It will be loaded when it comes; if it should be there, check `files`."
        )


def checksum_of(content: BinaryIO) -> str:
    return f"sha256:{hashlib.file_digest(cast(BufferedReader, content), 'sha256').hexdigest()}"


def key_bytes(context: ConnectorContext, key: Text) -> bytes:
    """Read a private or public key, which the config gives either as its text or as a path."""
    text = key.render(context.scope)
    if text.lstrip().startswith(("-----BEGIN", "{")):
        context.scope.secrets.add(text)
        return text.encode()
    try:
        return (context.settings.root / Path(text).expanduser()).read_bytes()
    except (OSError, RuntimeError):
        # It may be a mangled key, so it is shown only if it looks like a path.
        shown = f"`{text}`" if len(text) < 200 and "\n" not in text else "The key"
        raise Failure(f"{shown} is neither a key's text nor a file that can be read. Check the path.") from None


def key_text(context: ConnectorContext, key: Text) -> str:
    return key_bytes(context, key).decode(errors="replace")
