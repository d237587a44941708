"""What the cases share: a folder of inputs that outlasts the run, the peers' environments, and servers."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from benchmarks import servers

HERE = Path(__file__).parent


class Bench:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._stack = folder, stack

    def kept(self, name: str, recipe: str, make: Callable[[Path], object]) -> Path:
        """A folder that `make` fills, unless an earlier run did so by the same recipe."""
        folder = self.folder / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
        if not (folder / "complete").exists():
            print(f"Making {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
        return folder

    def python_of(self, peer: str) -> Path:
        pins, uv = HERE / "peers" / f"{peer}.txt", Path(sys.executable).with_name("uv")

        def install(folder: Path) -> None:
            subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
            options = ["--quiet", "--compile-bytecode", "--python", folder / "bin/python"]
            subprocess.run([uv, "pip", "install", *options, "-r", pins], check=True)

        return self.kept(peer, pins.read_text(), install) / "bin/python"

    @cached_property
    def postgres(self) -> servers.Postgres:
        return self._stack.enter_context(servers.postgres())

    def api(self, pages: Path, delay: float) -> str:
        return self._stack.enter_context(servers.api(pages, delay))
