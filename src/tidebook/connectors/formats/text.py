"""Text as blocks of UTF-8."""

import codecs
from collections.abc import Iterator

import pyarrow as pa

from tidebook.connectors.formats.input import Input
from tidebook.connectors.formats.limits import MB, check_record
from tidebook.errors import Failure

BLOCK = 4 * MB
_UNWRITTEN = bytes(256)
"""Fewer may be the padding of a fixed-width record."""


def text_blocks(source: Input) -> Iterator[tuple[bytes, bool]]:
    """Each block with whether it is the last, which is never short unless it is the only one."""
    decoder = codecs.getincrementaldecoder(source.reading.encoding)()
    is_utf8 = codecs.lookup(source.reading.encoding).name == "utf-8"
    block, offset, last = source.stream.read(BLOCK), 0, False
    while not last:
        source.site.stop.check()
        following = source.stream.read(BLOCK)
        if last := len(following) < BLOCK:
            block += following
        try:
            plain = is_utf8 and block.isascii() and not decoder.getstate()[0]
            text = block if plain else decoder.decode(block, last).encode()
        except UnicodeError as error:
            raise _undecodable(source, error, offset) from None
        if not offset:
            text = text.removeprefix(codecs.BOM_UTF8)
            _check_is_text(source, text)
        if last and text.endswith(_UNWRITTEN):
            raise Failure(f"{source.name} ends in NUL bytes, as a transfer that broke off leaves it. Get it again.")
        yield text, last
        block, offset = following, offset + len(block)


def line_blocks(source: Input) -> Iterator[tuple[bytes, bool]]:
    """Like `text_blocks`, cut after a line end. The last line is given one if it has none."""
    rest = b""
    for block, last in text_blocks(source):
        if last:
            block = (rest + block).removesuffix(b"\x1a")  # DOS ends a file with Ctrl-Z.
            yield block + b"\n" if block and not block.endswith(b"\n") else block, True
        elif cut := block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1:
            yield b"".join((rest, memoryview(block)[:cut])), False
            rest = block[cut:]
        else:
            rest += block
            check_record(len(rest), f"A line of {source.name}", "Check its `format`.")


def count_lines(block: bytes) -> int:
    return block.count(b"\n") + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)


def without_first(block: bytes, lines: int) -> bytes:
    return b"".join(block.splitlines(keepends=True)[lines:]) if lines else block


def without_last(block: bytes, rows: int, filler: bytes = b"") -> bytes:
    """Lines of only spaces and `filler` do not count as rows."""
    if not rows:
        return block
    lines = block.splitlines(keepends=True)
    while lines and rows:
        rows -= bool(lines.pop().strip(b" \t\r\n" + filler))
    return b"".join(lines)


def as_array(block: bytes) -> pa.Array:
    """The block as one string, without a copy, for Arrow's text functions."""
    offsets = pa.array([0, len(block)], pa.int32()).buffers()[1]
    return pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(block)])


def _undecodable(source: Input, error: UnicodeError, offset: int) -> Failure:
    where = ""
    if isinstance(error, UnicodeDecodeError):
        line = count_lines(error.object[: error.start]) + 1
        place = f"near byte {offset + error.start:,}" if offset else f"on line {line}"
        where = f": it has the byte 0x{error.object[error.start]:02X} {place}"
    return Failure(
        f"{source.name} is not {source.reading.encoding}{where}. "
        "Set `encoding` to the one that it was saved in, such as cp1252 or utf-16."
    )


def _check_is_text(source: Input, text: bytes) -> None:
    if b"\0" in text[:200].partition(b"\n")[0]:
        raise Failure(
            f"{source.name} has NUL bytes in its first line, so it is not {source.reading.encoding} text. "
            "Set `encoding`, such as utf-16-le, or else `format`."
        )
    if text[:200].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise Failure(f"{source.name} is a web page, perhaps an error or a login form, and not data. Get it again.")
