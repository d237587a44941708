"""Parses the TLS options of a MySQL URL. Each driver has its own names for them, and providers use all of those."""

import os
import re
import ssl
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from tidebook.errors import Failure


class Mode(IntEnum):
    """The values of `ssl-mode`, from the weakest to the strictest."""

    DISABLED = 0
    PREFERRED = 1
    REQUIRED = 2
    VERIFY_CA = 3
    VERIFY_IDENTITY = 4


def _switch(on: Mode, off: Mode = Mode.PREFERRED) -> dict[str, Mode]:
    return dict.fromkeys(("true", "1", "yes", "on"), on) | dict.fromkeys(("false", "0", "no", "off"), off)


_NAMED = {mode.name.lower(): mode for mode in Mode} | {
    "disable": Mode.DISABLED,
    "prefer": Mode.PREFERRED,
    "require": Mode.REQUIRED,
    "verify-full": Mode.VERIFY_IDENTITY,
}
_NODE = {'{"rejectUnauthorized":true}': Mode.VERIFY_IDENTITY, '{"rejectUnauthorized":false}': Mode.REQUIRED}
_MODES = {
    "ssl-mode": _NAMED,
    "ssl": _switch(Mode.REQUIRED, Mode.DISABLED) | _NAMED | _NODE,
    "ssl_disabled": _switch(Mode.DISABLED),
    "ssl_verify_cert": _switch(Mode.VERIFY_CA),
    "ssl_verify_identity": _switch(Mode.VERIFY_IDENTITY),
    "ssl_check_hostname": _switch(Mode.VERIFY_IDENTITY),
    "useSSL": _switch(Mode.REQUIRED, Mode.DISABLED),
    "requireSSL": _switch(Mode.REQUIRED),
    "verifyServerCertificate": _switch(Mode.VERIFY_CA),
    "sslaccept": {"strict": Mode.VERIFY_IDENTITY, "accept_invalid_certs": Mode.REQUIRED},
    "tls": _switch(Mode.VERIFY_IDENTITY, Mode.DISABLED) | {"skip-verify": Mode.REQUIRED, "preferred": Mode.PREFERRED},
}
"""For each option, the mode that each of its values asks for."""
_ON_HOST_NAME = {"ssl-mode", "ssl_verify_identity", "ssl_check_hostname"}
_FILES = {"ssl-ca": "ca", "sslrootcert": "ca", "ssl-cert": "certificate", "ssl-key": "key"}

OPTIONS = (*_MODES, *_FILES)


def lookup(word: str, known: Iterable[str]) -> str | None:
    """The known word that differs from this one at most in case, dashes, underscores and spaces."""
    return {_letters(other): other for other in known}.get(_letters(word))


def _letters(word: str) -> str:
    return re.sub("[-_ ]", "", word.lower())


class Tls(NamedTuple):
    """The TLS mode and files that a URL asks for."""

    mode: Mode
    ca: str | None = None
    certificate: str | None = None
    key: str | None = None

    def context(self, root: Path) -> ssl.SSLContext:
        """Create the SSL context. Paths start at `root`. Raises OSError if a file cannot be used."""
        ca, certificate, key = (name and root / os.path.expanduser(name) for name in self[1:])  # noqa: PTH111
        # Not the default context: since Python 3.13 it refuses the certificates that MySQL makes for itself.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.mode == Mode.VERIFY_IDENTITY
        if self.mode < Mode.VERIFY_CA:
            context.verify_mode = ssl.CERT_NONE
        elif ca:
            context.load_verify_locations(ca)
        else:
            context.load_default_certs()
        if certificate:
            context.load_cert_chain(certificate, key, password="")  # With none, OpenSSL would ask at the terminal.
        return context


def parse_options(options: Iterable[tuple[str, str]], label: str) -> Tls:
    """Combine a URL's options, which are named as in OPTIONS. The strictest mode wins."""
    asked, files = [], {}
    for name, value in options:
        if name in _MODES:
            asked.append((name, _parse_mode(name, value, label)))
        elif name in _FILES and value:
            files[_FILES[name]] = value
    names, modes = {name for name, _ in asked}, [mode for _, mode in asked]
    if "sslaccept" in names and files.keys() == {"certificate"}:  # In Prisma's URLs, `sslcert` is the CA.
        files = {"ca": files["certificate"]}
    mode = max([*modes, Mode.VERIFY_CA if "ca" in files else Mode.REQUIRED if files else Mode.PREFERRED])
    if Mode.DISABLED in modes:
        if mode > Mode.PREFERRED:
            raise Failure(f"The URL of {label} both turns TLS off and asks for it. Remove one of those options.")
        return Tls(Mode.DISABLED)
    # Anyone can get a certificate from a public CA, so only a CA file can stand in for the check of the host's name.
    if mode == Mode.VERIFY_CA and not ("ca" in files and names & _ON_HOST_NAME):
        mode = Mode.VERIFY_IDENTITY
    return Tls(mode, **files)


def _parse_mode(name: str, value: str, label: str) -> Mode:
    if (word := lookup(value, _MODES[name])) is None:
        raise Failure(f"In the URL of {label}, `{name}` must be one of: {', '.join(_MODES[name])}.")
    return _MODES[name][word]
