"""Unpacks gzip, zstd, bzip2 and zip. They are detected by content, since servers add and remove compression freely."""

import bz2
import gzip
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa

from tidebook.config.formats import format_of
from tidebook.errors import Failure
from tidebook.formats.input import Input, peek, stream_of
from tidebook.formats.limits import check_expansion

_MAX_LAYERS = 3
_CODECS: dict[bytes, Callable[[IO[bytes]], Callable[[int], bytes]]] = {
    rb"\x1f\x8b\x08": lambda stream: gzip.GzipFile(fileobj=stream).read,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda stream: pa.CompressedInputStream(stream, "zstd").read,
    rb"BZh[1-9]1AY&SY": lambda stream: bz2.BZ2File(stream).read,
}
_UNSUPPORTED = {
    "tar": rb".{257}ustar(\x0000|  \x00)",
    "xz": rb"\xfd7zXZ\x00",
    "7z": rb"7z\xbc\xaf",
    "rar": rb"Rar!\x1a",
}


def unpack(source: Input) -> Iterator[Input]:
    """Yield the decompressed input, or each selected member of a zip archive. Plain input is yielded as it is."""
    return _Unpacker(source.name).unpack(source, 0)


class _Unpacker:
    """Counts sizes across all layers and members, so that nesting cannot multiply the limit on expansion."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._packed = self._unpacked = 0

    def unpack(self, source: Input, layer: int) -> Iterator[Input]:
        head, stream = peek(source.stream, 265)
        for kind in (kind for kind, magic in _UNSUPPORTED.items() if re.match(magic, head, re.DOTALL)):
            raise Failure(f"{source.name} is packed with {kind}, which is not supported. Unpack it first.")
        source = source._replace(stream=stream)
        codec = next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)
        is_zip = head.startswith((b"PK\3\4", b"PK\5\6")) and not _is_workbook(source)
        if not codec and not is_zip:
            yield source
        elif layer == _MAX_LAYERS:
            raise Failure(f"{source.name} is packed more than the limit of {_MAX_LAYERS} times. Unpack it first.")
        elif codec:
            packed = stream if layer else stream_of(lambda size: self._count(stream.read(size)))
            yield from self.unpack(self._inner(source, codec(packed), source.name), layer + 1)
        else:
            yield from self._members(source, layer)

    def _members(self, source: Input, layer: int) -> Iterator[Input]:
        file = source.seekable()
        if not layer:
            self._packed = file.seek(0, 2)
        with _explain_errors(source.name):
            archive = zipfile.ZipFile(file)
        members = _select_members(archive, source)
        check_expansion(self._packed, sum(member.file_size for member in members), self._name)
        for member in members:
            if member.flag_bits & 1:
                raise Failure(f"{source.name} has a zip password, which is not supported. Unpack it first.")
            with _explain_errors(source.name):
                stream = archive.open(member)
            with stream:
                yield from self.unpack(self._inner(source, stream.read, f"{source.name}/{member.filename}"), layer + 1)

    def _count(self, data: bytes) -> bytes:
        self._packed += len(data)
        return data

    def _inner(self, source: Input, read: Callable[[int], bytes], name: str) -> Input:
        """Wrap a decompressor as an Input that enforces the limit on expansion."""

        def checked(size: int) -> bytes:
            source.context.stop.check()
            with _explain_errors(name):
                data = read(size)
            self._unpacked += len(data)
            check_expansion(self._packed, self._unpacked, self._name)
            return data

        return source._replace(stream=stream_of(checked), name=name)


def _is_workbook(source: Input) -> bool:
    return (source.reading.format or format_of(source.name)) == "excel" and not source.name.lower().endswith(".zip")


def _select_members(archive: zipfile.ZipFile, source: Input) -> list[zipfile.ZipInfo]:
    """Select the files that match `member`, skipping folders, hidden files and macOS metadata."""
    files = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not re.search(r"(^|/)(__MACOSX/|\.[^/]+$)", member.filename)
    ]
    pattern = source.reading.member.lower()
    wanted = [
        member
        for member in files
        if any(fnmatchcase(name.lower(), pattern) for name in (member.filename, PurePosixPath(member.filename).name))
    ]
    if not wanted or (len({PurePosixPath(member.filename).suffix.lower() for member in wanted}) > 1 and pattern == "*"):
        held = ", ".join(member.filename for member in files[:10]) or "nothing"
        raise Failure(f'{source.name} holds {held}. Say which files to read with `member`, such as `member: "*.csv"`.')
    return wanted


@contextmanager
def _explain_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (ConnectionError, TimeoutError):
        raise
    except (EOFError, OSError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
        raise Failure(f"{name} cannot be unpacked, so it is cut short or damaged: {error}. Get it again.") from None
