"""The secrets that a run has seen, so that they can be kept out of everything it writes."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import TypeAlias

from tidebook.errors import Failure
from tidebook.templates.encryption import CIPHERTEXT, Cipher, environment_keys, master_keys
from tidebook.templates.masking import Forms, StreamMask
from tidebook.templates.secret_detection import SHORTEST_GUESS, is_switch, names_a_secret, passwords_in, secret_parts

RegisteredSecrets: TypeAlias = list[tuple[str, str | None]]
"""The arguments of each call of `Secrets.add`."""


class Secrets:
    """One for each run. Threads may share it, and a pickled copy masks all that the original knew."""

    def __init__(self, env_file: Path | None = None) -> None:
        self._env_file = env_file
        self._lock = RLock()
        self._known: set[tuple[str, str | None]] = set()
        self._forms = Forms()
        self._whole_forms = Forms()
        self._dotenv: dict[str, str | None] | None = None
        self._cipher: Cipher | None = None
        for key in environment_keys():  # Commands inherit the variable, and may print it.
            self.add(key)

    def __reduce__(self) -> tuple[type["Secrets"], tuple[Path | None], RegisteredSecrets]:
        return Secrets, (self._env_file,), self.known()

    def __setstate__(self, known: RegisteredSecrets) -> None:
        for value, variable in known:
            self.add(value, variable)

    def add(self, value: str, variable: str | None = None) -> None:
        """Mask a secret from now on. The value of an environment `variable` may also be a harmless setting."""
        with self._lock:
            if (value, variable) in self._known:
                return
            self._known.add((value, variable))
            self._whole_forms.add_whole(value)
            is_secret = variable is None or names_a_secret(variable)
            if is_secret or not is_switch(value):
                self._forms.add_whole(value, inside_words=is_secret or not value.isalnum())
                self._add_parts(secret_parts(value, is_secret=is_secret))

    def _add_parts(self, parts: Iterable[str]) -> None:
        with self._lock:
            for part in set(parts):
                self._forms.add_whole(part)
                self._forms.add_pieces(part)

    def add_environment(self) -> None:
        """Mask the credentials that commands and libraries can read for themselves, though no template names them."""
        self._add_parts(credentials_in(os.environ))
        with suppress(Failure):  # Reported when a template needs the file.
            self._add_parts(credentials_in(self._read_dotenv()))

    def known(self) -> RegisteredSecrets:
        with self._lock:
            return list(self._known)

    def mask(self, text: str) -> str:
        return self._forms.mask(text)

    def mask_whole(self, text: str) -> str:
        """For text that later runs compare, which must not depend on a chance likeness to a piece of a secret."""
        return self._whole_forms.mask(text)

    def stream_mask(self) -> StreamMask:
        """It also masks secrets that are registered while the stream is open."""
        return StreamMask(self._forms)

    def env(self, name: str) -> str:
        value = self.find_env(name)
        if value is None:
            where = f", or add `{name}=…` to {self._env_file}" if self._env_file else ""
            raise Failure(f"The environment variable {name} is not set. Export it{where}.")
        return value

    def find_env(self, name: str) -> str | None:
        value = os.environ[name] if name in os.environ else self._read_dotenv().get(name)
        if value is not None:
            self.add(value, name)
        return value

    @property
    def cipher(self) -> Cipher:
        """For values in bulk, which are not registered. Makes the master key if there is none."""
        return self._load_cipher(create=True)

    def encrypt(self, text: str) -> str:
        return self.cipher.encrypt(text)

    def decrypt(self, ciphertext: str) -> str:
        text = self._load_cipher(create=False).decrypt(ciphertext)
        self.add(text)
        return text

    def _load_cipher(self, *, create: bool) -> Cipher:
        with self._lock:
            if self._cipher is None:
                keys = self._master_keys(create=create)
                for key in keys:
                    self.add(key)
                self._cipher = Cipher(keys)
            return self._cipher

    def _master_keys(self, *, create: bool) -> list[str]:
        """A cluster's worker asks its runner instead."""
        return master_keys(create=create)

    def _read_dotenv(self) -> dict[str, str | None]:
        with self._lock:
            if self._dotenv is None:
                self._dotenv = _parse_dotenv(self._env_file) if self._env_file and self._env_file.exists() else {}
            return self._dotenv


def credentials_in(variables: Mapping[str, str | None]) -> list[str]:
    found: list[str] = []
    for name, value in variables.items():
        if value:
            found += secret_parts(value, is_secret=True) if names_a_secret(name) else passwords_in(value)
    return [part for part in found if len(part) >= SHORTEST_GUESS]


def _parse_dotenv(path: Path) -> dict[str, str | None]:
    from dotenv import dotenv_values

    try:
        return dotenv_values(path, interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise Failure(f"Cannot read {path}: {reason}. Mend the file, or export its variables.") from None


def reencrypt(text: str, secrets: Secrets) -> tuple[str, int]:
    """Rewrite each ENC(…) in a config file's text under the newest key, and count them."""
    if not CIPHERTEXT.search(text):
        return text, 0
    cipher = Cipher(master_keys(create=False))  # `secrets` may have read the keys before they were rotated.
    for match in CIPHERTEXT.finditer(text):
        secrets.add(cipher.decrypt(match[0]))
    return CIPHERTEXT.subn(lambda match: cipher.encrypt(cipher.decrypt(match[0])), text)


@lru_cache(maxsize=1000)
def fingerprint(secret: str) -> str:
    """What stands for a secret in stored state. Slow and short, it shows a change but hardly helps a guess."""
    return "secret-" + hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"tidebook", 20_000, 4).hex()
