"""Connecting to an SFTP server. Nothing is sent to it until its host key is known to be the right one."""

import io
import logging
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from tidebook.config.files import StoreSettings
from tidebook.context import ConnectorContext
from tidebook.errors import Failure, Transient, needs_extra
from tidebook.stores.key_files import key_text

with needs_extra("sftp", "SFTP"):
    import paramiko

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # Or it would print tracebacks of its own.

TIMEOUT = 60
BROKEN = (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError)


class Login:
    def __init__(self, context: ConnectorContext, url: str, settings: StoreSettings) -> None:
        parts = urlsplit(url)
        try:
            self._host, self._port = parts.hostname, parts.port or 22
        except ValueError:
            self._host = None
        if not self._host:
            raise Failure("An SFTP address looks like sftp://user@host:22/folder. Check the connection's `url`.")
        self.server = f"sftp://{parts.netloc.rpartition('@')[2]}"
        self._user = parts.username and unquote(parts.username)
        self._password = parts.password and unquote(parts.password)
        self._host_key = settings.host_key.render(context.scope) if settings.host_key else None
        known = settings.known_hosts.render(context.scope) if settings.known_hosts else "~/.ssh/known_hosts"
        self._known_hosts = context.settings.root / Path(known).expanduser()
        self._key = None
        if settings.private_key:
            passphrase = settings.passphrase.render(context.scope) if settings.passphrase else None
            self._key = _private_key(key_text(context, settings.private_key), passphrase)

    def connect(self) -> Any:
        client = paramiko.SSHClient()
        client.set_missing_host_key_policy(self)
        ambient = not self._key and not self._password
        try:
            self._load_host_keys(client)
            client.connect(
                self._host,
                self._port,
                self._user,
                self._password,
                pkey=self._key,
                allow_agent=ambient,
                look_for_keys=ambient,
                timeout=TIMEOUT,
            )
        except BaseException as error:
            client.close()
            raise self._explain(error) from None
        # Each request waits for its answer, and the delay that joins small packets would add 40 ms to many.
        client.get_transport().sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return client

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        """paramiko asks this about a host that it has no key for."""
        if not self._host_key:
            raise Failure(
                f"The host key of {self.server} is not known, so it may be an impostor. If its owner confirms the "
                f"fingerprint, add `host_key: {key.fingerprint}` to the connection."
            )
        if key.fingerprint not in self._host_key.split():
            raise self._changed(key)

    def _load_host_keys(self, client: Any) -> None:
        """Given a whole key, paramiko asks the server for one of that kind."""
        name = self._host if self._port == 22 else f"[{self._host}]:{self._port}"
        if self._host_key:
            lines = [f"{name} {self._host_key.strip()}"]
        else:
            lines = self._known_hosts.read_text(errors="replace").splitlines() if self._known_hosts.is_file() else []
        for line in lines:
            with suppress(paramiko.SSHException, paramiko.hostkeys.InvalidHostKey):
                if not line.startswith(("#", "@")) and (entry := paramiko.hostkeys.HostKeyEntry.from_line(line)):
                    for host in entry.hostnames:
                        client.get_host_keys().add(host, entry.key.get_name(), entry.key)

    def _changed(self, key: Any) -> Failure:
        return Failure(
            f"The host key of {self.server} is not the one expected, so it may be an impostor. It offers "
            f"{key.fingerprint}. If its owner confirms that, update `host_key` or the known hosts file."
        )

    def _explain(self, error: BaseException) -> BaseException:
        if isinstance(error, paramiko.BadHostKeyException):
            return self._changed(error.key)
        if isinstance(error, paramiko.AuthenticationException) or "No authentication methods" in str(error):
            return Failure(f"{self.server} refused the login. Check the user, and the password or `private_key`.")
        if isinstance(error, BROKEN):
            return Transient(f"Cannot connect to {self.server}: {error}")
        return error


def _private_key(text: str, passphrase: str | None) -> Any:
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError, IndexError):
            return kind.from_private_key(io.StringIO(text), passphrase)
    raise Failure(
        "`private_key` cannot be opened. It must be an OpenSSH or PEM key, with its `passphrase` if it has one."
    )
