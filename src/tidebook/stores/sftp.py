"""Folders of an SFTP server."""

import posixpath
import re
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

from tidebook.config.files import StoreSettings
from tidebook.context import ConnectorContext
from tidebook.errors import Failure, Transient
from tidebook.formats.input import stream_of
from tidebook.stores.sftp_login import BROKEN, TIMEOUT, Login
from tidebook.stores.store import Entry, Missing, Store

_READ_AHEAD = 4 * 2**20


class SftpStore(Store):
    """Each use borrows a connection, since one cannot serve two threads."""

    requests_at_once = 4

    def __init__(self, context: ConnectorContext, url: str, settings: StoreSettings) -> None:
        self._login = Login(context, url, settings)
        self._root = re.sub(r"^/~(/|$)", "", unquote(urlsplit(url).path))
        self._idle: list[tuple[Any, Any]] = []
        self._lock = threading.Lock()

    def close(self) -> None:
        for client, _ in self._idle:
            client.close()

    def describe(self, path: str) -> str:
        full = self._full(path)
        return self._login.server + (full if full.startswith("/") else f"/~/{full}")

    def entries(self, folder: str, wanted: Callable[[str], object] = bool) -> list[Entry] | None:
        with suppress(Missing):
            with self._session("list", folder) as sftp:
                listed = [found for found in sftp.listdir_attr(self._full(folder)) if wanted(found.filename)]
            paths = ((posixpath.join(folder, found.filename), found) for found in listed)
            entries = (self.stat(path) if stat.S_ISLNK(found.st_mode) else _entry(path, found) for path, found in paths)
            return list(filter(None, entries))
        return None

    def stat(self, path: str) -> Entry | None:
        with suppress(Missing), self._session("read", path) as sftp:
            return _entry(path, sftp.stat(self._full(path)))
        return None

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        with self._borrowed() as sftp:
            with self._errors("read", path):
                file = sftp.open(self._full(path))
                size = file.stat().st_size
            offsets = iter(range(0, size, _READ_AHEAD))

            def read(_: int) -> bytes:
                # One request at a time is twenty times slower, and `prefetch` would hold the whole file in memory.
                with self._errors("read", path):
                    start = next(offsets, size)
                    return b"".join(file.readv([(start, min(_READ_AHEAD, size - start))])) if start < size else b""

            yield stream_of(read)
            with self._errors("read", path):
                file.close()

    def commit(self, content: BinaryIO, path: str, temporary: str, confirm: Callable[[], None]) -> None:
        final, draft = self._full(path), self._full(temporary)
        try:
            with self._session("write", path) as sftp:
                for folder in {posixpath.dirname(draft), posixpath.dirname(final)}:
                    _make_folder(sftp, folder)
                sftp.putfo(content, draft)
                confirm()
                _replace(sftp, draft, final)
        except Exception:
            with suppress(Failure):
                self.delete(temporary)
            raise

    def delete(self, path: str) -> None:
        with suppress(Missing), self._session("delete", path) as sftp:
            sftp.remove(self._full(path))

    def _full(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._root, path))

    @contextmanager
    def _session(self, verb: str, path: str) -> Iterator[Any]:
        with self._borrowed() as sftp, self._errors(verb, path):
            yield sftp

    @contextmanager
    def _borrowed(self) -> Iterator[Any]:
        with self._lock:
            client, sftp = self._idle.pop() if self._idle else (None, None)
        if client is None or not client.get_transport().is_active():
            client = self._login.connect()
            with self._errors("open", ""):
                sftp = client.open_sftp()
                sftp.get_channel().settimeout(TIMEOUT)
        sound = False
        try:
            yield sftp
            sound = True
        except Missing:
            sound = True
            raise
        finally:
            if sound:
                self._idle.append((client, sftp))
            else:
                client.close()

    @contextmanager
    def _errors(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise Missing(self.describe(path)) from None
        except PermissionError:
            raise Failure(f"Cannot {verb} {self.describe(path)}: permission is denied.") from None
        except BROKEN as error:
            raise Transient(f"Cannot {verb} {self.describe(path)}: {str(error) or 'the server went silent'}") from None


def _entry(path: str, found: Any) -> Entry:
    if stat.S_ISDIR(found.st_mode):
        return Entry(path, True)
    return Entry(path, False, found.st_size, found.st_mtime, f"{found.st_size}-{found.st_mtime}")


def _make_folder(sftp: Any, folder: str) -> None:
    try:
        sftp.stat(folder or ".")
    except FileNotFoundError:
        _make_folder(sftp, posixpath.dirname(folder))
        try:
            sftp.mkdir(folder)
        except PermissionError:
            raise
        except OSError:
            sftp.stat(folder)  # Another thread may have made it meanwhile.


def _replace(sftp: Any, draft: str, final: str) -> None:
    """Servers refuse a rename in words of their own, so each way is tried, and none loses the old file if it fails."""
    for rename in (sftp.posix_rename, sftp.rename):
        try:
            rename(draft, final)
            return
        except TimeoutError:
            raise
        except OSError as error:
            refusal = error
    try:
        is_in_the_way = stat.S_ISREG(sftp.stat(final).st_mode)
    except FileNotFoundError:
        is_in_the_way = False
    if not is_in_the_way:
        raise refusal
    # The plain protocol cannot rename onto a file, so on such a server the file is missing for a moment.
    old = f"{draft}.old.tmp"
    with suppress(OSError):
        sftp.remove(old)
    sftp.rename(final, old)
    try:
        sftp.rename(draft, final)
    except OSError:
        sftp.rename(old, final)
        raise
    sftp.remove(old)
