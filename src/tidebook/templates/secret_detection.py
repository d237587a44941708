"""Guessing which parts of a value are secret, so that fragments of paths and host names are not masked."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

_SECRET_WORD = re.compile(
    r".*(key|token|secret|pass(wd|word|phrase|code)?|pwd|credential)s?[0-9]*|pw|pat|pin|auth|creds|salt|cookie|jwt|sig"
)
_ABOUT_A_SECRET = re.compile(r"file|path|dir|sock|ur[il]|endpoint|host|user|name|type|columns?")
_URL = re.compile(r"[A-Za-z][\w+.:-]*://(?:([^:/@\s]*)(?::(?![0-9]+/)(\S*))?@)?([^/?#@\s]*)(\S*)")
_HOST = re.compile(r"([\w.-]+@)?([a-z0-9-]+\.)+[a-z]{2,}(:[0-9]+)?")
_SETTING = re.compile(r"\b(\w+)=([^&;#\s]+)")
_TOKEN = re.compile(r"[^/\\:@?&=;,~\s._-]+")
_ORDINARY = re.compile(r"([a-z]{1,14}|[A-Z]{1,12}|([A-Z][a-z]{2,13}){1,4})[0-9]{0,4}|[0-9]{1,8}|[a-z0-9]{1,4}")
_TRIVIAL = re.compile(r"true|false|yes|no|on|off|[0-9]{1,3}", re.IGNORECASE)
MIN_GUESSED_LENGTH = 8
"""Shorter text is not taken for a secret by its looks, or by the name of a variable that no template uses."""


def names_a_secret(name: str) -> bool:
    """Whether a variable's name suggests a secret. `API_KEY` and `PGPASSWORD` do, and `KEY_FILE` does not."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    return any(map(_SECRET_WORD.fullmatch, words)) and not _ABOUT_A_SECRET.fullmatch(words[-1])


def is_trivial(value: str) -> bool:
    """Whether a value is too common to mask, like `true` or `4`."""
    return bool(_TRIVIAL.fullmatch(value.strip()))


def secret_parts(value: str, *, is_secret: bool) -> Iterator[str]:
    """The parts to mask: the credentials in a URL or JSON object, all of a known secret, or what looks random."""
    value = value.strip()
    if url := _URL.fullmatch(value):
        yield from passwords_in(value)
        for part in (url[1], url[3], url[4]):
            yield from _random_part(part or "")
    elif fields := _json_fields(value):
        for name, text in fields.items():
            yield from secret_parts(text, is_secret=names_a_secret(name))
    elif _is_path(value):
        return
    elif is_secret:
        yield value
    else:
        yield from passwords_in(value)
        for random_part in _random_part(value):
            yield random_part if "/" in value or _HOST.fullmatch(value) else value


def passwords_in(value: str) -> Iterator[str]:
    """The passwords in a URL or a connection string."""
    found = [text for name, text in _SETTING.findall(value) if names_a_secret(name) and len(text) >= MIN_GUESSED_LENGTH]
    if (url := _URL.fullmatch(value)) and url[2]:
        found.append(url[2])
    for password in found:
        yield from (password, unquote(password))


def _random_part(text: str) -> Iterator[str]:
    """The text from the first to the last token that is neither a word nor a small number."""
    odd = [token for token in _TOKEN.finditer(text) if not _ORDINARY.fullmatch(token[0])]
    if odd and len(random_part := text[odd[0].start() : odd[-1].end()]) >= MIN_GUESSED_LENGTH:
        yield random_part


def _json_fields(value: str) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        fields: dict[str, str] = json.loads(value) if value.startswith("{") else {}
        if all(isinstance(item, str) for item in fields.values()):
            return fields
    return {}


def _is_path(value: str) -> bool:
    """Whether a value is a local path. A base64 key may start with a slash too, but not with an existing folder."""
    top = re.match(r"/[^/]+(?=/|$)", value)
    return bool(top and os.path.isdir(top[0]))  # noqa: PTH112 (it never raises)
