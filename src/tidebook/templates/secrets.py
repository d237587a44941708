"""The secrets that a run has seen, so that they can be kept out of everything it writes."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path
from threading import RLock

from tidebook.errors import Failure
from tidebook.templates.cipher import CIPHERTEXT, Cipher
from tidebook.templates.masking import Forms, StreamMask
from tidebook.templates.master_keys import environment_keys, master_keys


class Secrets:
    """One for each run. Threads may share it, and a pickled copy masks all that the original knew."""

    def __init__(self, env_file: Path | None = None) -> None:
        self._env_file = env_file
        self._lock = RLock()
        self._known: set[str] = set()
        self._forms = Forms()  # Replaced and never changed, so masking takes no lock.
        self._dotenv: dict[str, str | None] | None = None
        self._cipher: Cipher | None = None
        for key in environment_keys():  # Commands inherit the variable, and may print it.
            self.add(key)

    def __reduce__(self) -> tuple[type["Secrets"], tuple[Path | None], list[str]]:
        return Secrets, (self._env_file,), self.known()

    def __setstate__(self, known: list[str]) -> None:
        for value in known:
            self.add(value)

    def add(self, value: str) -> None:
        with self._lock:
            if value not in self._known:
                self._known.add(value)
                self._forms = self._forms.including(value)

    def known(self) -> list[str]:
        with self._lock:
            return list(self._known)

    def mask(self, text: str) -> str:
        return self._forms.mask(text)

    def stream_mask(self) -> StreamMask:
        """It also masks secrets that are registered while the stream is open."""
        return StreamMask(lambda: self._forms)

    def env(self, name: str) -> str:
        value = self.find_env(name)
        if value is None:
            where = f", or add `{name}=…` to {self._env_file}" if self._env_file else ""
            raise Failure(f"The environment variable {name} is not set. Export it{where}.")
        return value

    def find_env(self, name: str) -> str | None:
        value = os.environ[name] if name in os.environ else self._read_dotenv().get(name)
        if value is not None:
            self.add(value)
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
