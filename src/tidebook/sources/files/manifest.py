"""The record of the files that a window was loaded from. It is stored as the watermark of the window's receipt."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, Self

from tidebook.stores.store import Store

_CHECKSUM_LENGTH = 24


class LoadedFile(NamedTuple):
    """A file as it was when it was loaded."""

    version: str
    size: int
    checksum: str | None = None
    """None if the content did not pass through Tidebook. Any new version then counts as a change."""
    differing_version: str | None = None
    """A later version that was found to have other content, and so need not be read again."""


class FileManifest(NamedTuple):
    """The files of one window. All paths have their secrets masked."""

    pattern: str
    files: Mapping[str, LoadedFile]
    controls: Sequence[str] = ()
    is_assumed: bool = False
    """The window was loaded by a release that kept no record, and these are the files that were found afterwards."""

    def to_json(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))

    @classmethod
    def from_json(cls, watermark: str | None) -> Self | None:
        """None for a window that has no record."""
        if "pattern" not in (stored := json.loads(watermark) if watermark else {}):
            return None
        files = {path: LoadedFile(*file) for path, file in stored["files"].items()}
        return cls(stored["pattern"], files, stored["controls"], stored["is_assumed"])


@contextmanager
def open_with_checksum(store: Store, path: str, checksums: dict[str, str]) -> Iterator[BinaryIO]:
    """Open a file, and afterwards put its checksum into `checksums`. A remote file is downloaded only once."""
    from tidebook.formats.input import stream_of  # Listing files should not import Arrow.

    digest = hashlib.sha256()
    with store.open(path) as stream:

        def read(size: int) -> bytes:
            digest.update(data := stream.read(size))
            return data

        if stream.seekable():  # It is local, and a format may want to jump about in it.
            yield stream
            checksums[path] = read_checksum(store, path)
        else:
            yield stream_of(read)
            while read(2**20):  # A format may end before its file does.
                pass
            checksums[path] = digest.hexdigest()[:_CHECKSUM_LENGTH]


def read_checksum(store: Store, path: str) -> str:
    return store.checksum(path).partition(":")[2][:_CHECKSUM_LENGTH]
