"""Encrypts and decrypts files with the gpg program."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tidebook.config.files import Gpg
from tidebook.context import UnitContext
from tidebook.errors import Failure, needs_extra
from tidebook.formats.limits import FREE_EXPANSION, GREATEST_RATIO, check_expansion
from tidebook.stores.store import key_bytes


def decrypt(context: UnitContext, settings: Gpg, stream: BinaryIO, name: str, size: int) -> Path:
    """Decrypt a stream into a scratch file. It cannot be streamed, as gpg gives output before it checks integrity."""
    plain = context.scratch() / "plain"
    limit = ["--max-output", str(max(FREE_EXPANSION, size * GREATEST_RATIO) + 2**20)]
    with _temporary_key_ring(context, settings) as (gpg, _):
        result = gpg.decrypt_file(
            stream, passphrase=_passphrase(context, settings), output=str(plain), extra_args=limit
        )
    if not result.ok or result.returncode not in (0, 2) or "DECRYPTION_FAILED" in result.stderr:
        check_expansion(size, plain.stat().st_size if plain.exists() else 0, name)
        raise Failure(
            f"{name} cannot be decrypted: {_failure_reason(result)}. "
            "Check the `passphrase` or `key` under `decrypt`, and that the file is whole and encrypted."
        )
    plain.touch()
    return plain


def encrypt(context: UnitContext, settings: Gpg, plain: Path, name: str) -> Path:
    """Encrypt a file into a new one beside it. `name` is the file's final name, for messages and for ASCII armor."""
    encrypted = plain.with_name(f"{plain.name}.gpg")
    with _temporary_key_ring(context, settings) as (gpg, recipients), plain.open("rb") as stream:
        result = gpg.encrypt_file(
            stream,
            recipients or None,
            symmetric=not recipients and "AES256",
            passphrase=_passphrase(context, settings),
            always_trust=True,
            armor=name.lower().endswith(".asc"),
            output=str(encrypted),
            extra_args=["--s2k-count=65011712"],  # The most there is. With no number, gpg would ask its agent.
        )
    if not result.ok or result.returncode:
        raise Failure(f"{name} cannot be encrypted: {_failure_reason(result)}. Check the `key` under `encrypt`.")
    return encrypted


def _passphrase(context: UnitContext, settings: Gpg) -> str | None:
    passphrase = settings.passphrase and settings.passphrase.render(context.scope)
    if passphrase is not None and (not passphrase or set(passphrase) & set("\r\n\0")):
        raise Failure("A GPG `passphrase` cannot be empty or hold a line break. If it ends in one, add `.trim()`.")
    return passphrase


def _failure_reason(result: Any) -> str:
    lines = [line.removeprefix("gpg: ") for line in result.stderr.splitlines() if line.startswith("gpg: ")]
    return str(lines[-1] if lines else result.status or "it is not encrypted").rstrip(".")


@contextmanager
def _temporary_key_ring(context: UnitContext, settings: Gpg) -> Iterator[tuple[Any, list[str]]]:
    """Run gpg with a new key ring and agent, and yield it with the fingerprints of the configured key.

    A shared agent would cache a passphrase, and so let a wrong one through.
    """
    with needs_extra("gpg", "GPG"):
        import gnupg

    options = ["--no-symkey-cache", "--pinentry-mode=loopback", "--disable-dirmngr"]
    # The agent's socket needs a short path, and the keys must lie where a killed run's files are cleared away.
    with tempfile.TemporaryDirectory(prefix="tidebook-") as short:
        home = Path(short, "gpg")
        home.symlink_to(context.scratch())
        try:
            gpg = gnupg.GPG(gnupghome=str(home), options=options if settings.key else [*options, "--no-autostart"])
        except (OSError, ValueError):
            raise Failure("GPG needs the program gpg. Install it, as with `apt install gnupg`.") from None
        gpg.encoding, gpg.buffer_size = "utf-8", 2**20
        try:
            fingerprints = gpg.import_keys(key_bytes(context, settings.key)).fingerprints if settings.key else []
            if settings.key and not fingerprints:
                raise Failure("The GPG `key` holds no key. Export one with `gpg --export` or `--export-secret-keys`.")
            yield gpg, list(dict.fromkeys(fingerprints))
        finally:
            if settings.key:
                with suppress(OSError):
                    subprocess.run(
                        ["gpgconf", "--homedir", home, "--kill", "gpg-agent"], capture_output=True, check=False
                    )
