"""One request over a pooled connection, and its whole reply. Nothing here retries or redirects."""

import gzip
import os
import socket
import ssl
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http.client import HTTPException
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

import urllib3
from urllib3 import exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from tidebook.connectors.context import StopSignal
from tidebook.errors import Failure
from tidebook.formats.limits import FREE_EXPANSION, GREATEST_RATIO
from tidebook.http.urls import Origin, origin_of

_CONNECT_SECONDS = 10
_SLOWEST = 1000  # Bytes a second. A reply that only trickles would never meet the timeout for silence.
_IN_MEMORY = 16 * 1024**2
_PIECE = 1024**2

_thread = threading.local()


class Broken(Exception):
    """No whole reply came."""

    def __init__(self, reason: str, *, sent: bool) -> None:
        super().__init__(reason)
        self.sent = sent


class Trust(NamedTuple):
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    password: str = ""


class Limits(NamedTuple):
    silence: float
    size: int
    scratch: Callable[[], Path]


class _Line:
    """The connection of one exchange, so that another thread can break it off."""

    def __init__(self, stop: StopSignal) -> None:
        self.stop = stop
        self.socket: socket.socket | None = None

    def break_off(self) -> None:
        if self.socket:
            with suppress(OSError):
                socket.socket.shutdown(self.socket, socket.SHUT_RDWR)  # Beneath TLS, which is not thread-safe.


class _Connection(HTTPConnection):
    def request(self, *arguments: Any, **options: Any) -> None:
        """Connects first, so that an error which leaves the line without a socket means that nothing was sent."""
        if self.sock is None:
            self.connect()
        _thread.line.socket = self.sock
        _thread.line.stop.check()
        super().request(*arguments, **options)


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


class Wire:
    def __init__(self, trust: Trust) -> None:
        self._trust = trust
        self._lock = threading.Lock()
        self._managers: dict[Origin, urllib3.PoolManager] = {}

    def close(self) -> None:
        for manager in self._managers.values():
            manager.clear()

    def exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, limits: Limits, stop: StopSignal
    ) -> tuple[urllib3.BaseHTTPResponse, bytes | BinaryIO, int]:
        manager = self._manager(origin_of(url))
        line = _thread.line = _Line(stop)
        timeout = urllib3.Timeout(connect=min(limits.silence, _CONNECT_SECONDS), read=limits.silence)
        try:
            with stop.calling(line.break_off):
                response = manager.urlopen(
                    method, url, body=body, headers=headers, timeout=timeout, **_ONE_UNREAD_RESPONSE
                )
                try:
                    content, size = _store(_pieces(response, limits), limits)
                finally:
                    response.close()  # A connection that was read to the end is back in the pool by now.
                    response.release_conn()
        except (exceptions.HTTPError, HTTPException, OSError, EOFError, zlib.error) as error:
            stop.check()
            raise _diagnosis(error, limits, sent=line.socket is not None) from None
        stop.check()
        return response, content, size

    def _manager(self, origin: Origin) -> urllib3.PoolManager:
        with self._lock:
            if origin not in self._managers:
                options: dict[str, Any] = {"maxsize": 64}
                if origin.scheme == "https":
                    options["ssl_context"] = _context(self._trust)
                manager = pool_manager(origin, options)
                manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
                self._managers[origin] = manager
            return self._managers[origin]


_ONE_UNREAD_RESPONSE: dict[str, Any] = {
    "retries": False,
    "redirect": False,
    "preload_content": False,
    "decode_content": False,
}


def pool_manager(origin: Origin, options: dict[str, Any]) -> urllib3.PoolManager:
    """One that goes through the proxy that the environment names for this origin, if it names one."""
    return _proxy_manager(origin, options) or urllib3.PoolManager(**options)


def _proxy_manager(origin: Origin, options: dict[str, Any]) -> urllib3.ProxyManager | None:
    variable = f"{origin.scheme}_proxy"
    if not (address := os.environ.get(variable, os.environ.get(variable.upper()))):
        return None
    from urllib.request import proxy_bypass

    if proxy_bypass(f"{origin.host}:{origin.port}"):
        return None
    try:
        proxy = urllib3.util.parse_url(address if "://" in address else f"http://{address}")
        headers = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth)) if proxy.auth else None
        return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=headers, **options)
    except exceptions.HTTPError:
        raise Failure(f"{variable.upper()} is not the address of an HTTP proxy. Mend it, or unset it.") from None


def _context(trust: Trust) -> ssl.SSLContext:
    context = ssl.create_default_context()
    path = trust.ca
    try:
        if path:
            context.load_verify_locations(path)
        if path := trust.cert:
            # With no password at all, OpenSSL would wait for one on the terminal.
            context.load_cert_chain(path, trust.key, lambda: trust.password)
    except OSError as error:
        raise Failure(f"Cannot load {path}: {error.strerror}. Check the files and password under `tls`.") from None
    return context


def _pieces(response: urllib3.BaseHTTPResponse, limits: Limits) -> Iterator[bytes]:
    if (response.length_remaining or 0) > limits.size:
        raise _too_large(limits)
    # urllib3 would take a gzip stream that stops half way as complete.
    gzipped = response.headers.get("content-encoding", "").lower() == "gzip" and response.length_remaining != 0
    unpacked = gzip.GzipFile(fileobj=response, mode="rb") if gzipped else None
    size, began = 0, time.monotonic()
    while piece := unpacked.read1(_PIECE) if unpacked else response.read1(_PIECE, decode_content=True):
        size += len(piece)
        if size > limits.size:
            raise _too_large(limits)
        if size > FREE_EXPANSION and size > GREATEST_RATIO * (response.tell() or size):
            raise Failure(
                f"The reply decompresses to more than the limit of {GREATEST_RATIO} times its size. "
                "If it is sound, ask for it uncompressed with `headers: {Accept-Encoding: identity}`."
            )
        if time.monotonic() - began > limits.silence + size / _SLOWEST:
            raise TimeoutError
        yield piece


def _store(pieces: Iterator[bytes], limits: Limits) -> tuple[bytes | BinaryIO, int]:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + len(piece)) > _IN_MEMORY:
            file = tempfile.TemporaryFile(dir=limits.scratch())  # noqa: SIM115 (it lives as long as its reply)
            file.writelines(chain(held, pieces))
            file.flush()
            return file, file.tell()
    return b"".join(held), size


def _too_large(limits: Limits) -> Failure:
    return Failure(f"The reply is larger than the limit of {limits.size:,} bytes. If it is sound, raise `max_size`.")


def _diagnosis(error: Exception, limits: Limits, *, sent: bool) -> Exception:
    cause = next((part for part in reversed(error.args) if isinstance(part, Exception)), error.__cause__ or error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Failure(
            f"The server's certificate is not trusted: {cause.verify_message.rstrip('.')}. "
            "If a private authority signed it, name that with `tls: {ca: FILE}`."
        )
    if isinstance(cause, ssl.SSLError) and "CERTIFICATE" in str(cause.reason):
        return Failure(f"The server wants a client certificate that it trusts ({cause.reason}). Set `tls.cert`.")
    if isinstance(error, exceptions.NewConnectionError | exceptions.ProxyError):
        through = " through the proxy" if isinstance(error, exceptions.ProxyError) else ""
        return Broken(f"Cannot connect{through}: {getattr(cause, 'strerror', None) or cause}.", sent=False)
    if isinstance(error, exceptions.TimeoutError | TimeoutError) or isinstance(cause, TimeoutError):
        return Broken(f"The request timed out (`timeout` is {limits.silence:g} s).", sent=sent)
    return Broken(f"The connection broke before the reply was whole: {str(cause).rstrip('.')}.", sent=sent)
