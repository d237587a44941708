"""Where the master keys are kept, and how a new one is added."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tidebook.errors import Failure, UsageError

_SHORTEST_KEY = 32


def environment_keys() -> list[str]:
    return [key.strip() for key in os.environ.get("TIDEBOOK_KEY", "").split(",") if key.strip()]


def master_keys(*, create: bool) -> list[str]:
    """Newest first."""
    keys = environment_keys() or _read(_key_file())
    if not keys and create:
        with _locked_key_file() as path:
            keys = _read(path) or _write(path, [_new_key()])
    if not keys:
        raise Failure(
            f"There is no master key in {_key_file()}. Copy the key file from the machine that encrypted the value, "
            "or set TIDEBOOK_KEY or TIDEBOOK_KEY_FILE."
        )
    if min(map(len, keys)) < _SHORTEST_KEY:
        raise Failure(
            f"A master key in {key_source()} has fewer than {_SHORTEST_KEY} characters. "
            "Make one with `openssl rand -base64 32`."
        )
    return keys


def rotate_key() -> Path:
    """Add a new newest key to the key file. The old ones stay, so that old values still open."""
    if environment_keys():
        raise UsageError(
            "The master keys come from TIDEBOOK_KEY, which Tidebook cannot change. "
            "Make a key with `openssl rand -base64 32`, and put it first in that variable: NEW,OLD."
        )
    with _locked_key_file() as path:
        _write(path, [_new_key(), *_read(path)])
    return path


def _key_file() -> Path:
    if named := os.environ.get("TIDEBOOK_KEY_FILE"):
        return Path(named).expanduser()
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "tidebook" / "master.key"


def key_source() -> str:
    return "TIDEBOOK_KEY" if environment_keys() else str(_key_file())


def _new_key() -> str:
    from secrets import token_urlsafe

    return token_urlsafe(32)


def _read(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8").split()
    except FileNotFoundError:
        return []
    except (OSError, UnicodeError) as error:
        raise Failure(f"Cannot read the master key file {path}: {error}. Mend it, or set TIDEBOOK_KEY.") from None


@contextmanager
def _locked_key_file() -> Iterator[Path]:
    """Two writers that both won would each encrypt under a key that the other had overwritten."""
    path = _key_file().resolve()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield path
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise Failure(
            f"Cannot write the master key file {path}: {error.strerror}. Set TIDEBOOK_KEY_FILE to a writable place."
        ) from None


def _write(path: Path, keys: list[str]) -> list[str]:
    from tempfile import mkstemp

    descriptor, draft = mkstemp(dir=path.parent, prefix=f".{path.name}.")  # Mode 0600 from the first byte.
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write("".join(f"{key}\n" for key in keys))
        file.flush()
        os.fsync(descriptor)
    Path(draft).replace(path)
    return keys
