"""A project folder for a test, driven through the command line."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple, TypeAlias, TypeVar

from click.testing import CliRunner

import tidebook
from tidebook.testing.killed import KilledProcess

T = TypeVar("T")
Process: TypeAlias = subprocess.Popen[str] | KilledProcess


class Result(NamedTuple):
    """A command's exit status and output."""

    status: int
    out: str
    err: str

    @property
    def text(self) -> str:
        return self.out + self.err


class Workspace:
    """A project folder. Call it to run a command there: `project("run", "orders")`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.processes: list[Process] = []
        root.mkdir(parents=True, exist_ok=True)

    def configure(self, yaml: str) -> Path:
        return self.write("tidebook.yml", yaml)

    def lose_ledger(self) -> None:
        shutil.rmtree(self.root / ".tidebook")

    def write(self, name: str, content: str | bytes) -> Path:
        """Write a file of the project. Text is dedented."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        self.age(path)
        return path

    def age(self, path: Path) -> None:
        """Make a file look an hour old. One that changed a moment ago is taken to be still growing."""
        earlier = time.time_ns() - 3600 * 10**9
        os.utime(path, ns=(earlier, earlier))

    def __call__(
        self, *args: object, status: int | None = 0, stdin: str | None = None, user_traceback: bool = False
    ) -> Result:
        """Run a command in this process, which spares each test the start-up of Python, Arrow and DuckDB.

        It must exit with `status`, unless that is None. The output must have no traceback. With `user_traceback` it
        must have one, of the user's own code only.
        """
        from tidebook.cli import command_line

        arguments = ["-C", str(self.root), *map(str, args)]
        result = CliRunner().invoke(command_line, arguments, input=stdin, catch_exceptions=False)
        assert status is None or result.exit_code == status, result.output
        assert ("Traceback" in result.output) == user_traceback, result.output
        assert f'File "{Path(tidebook.__file__).parent}' not in result.output, result.output
        return Result(result.exit_code, result.stdout, result.stderr)

    def json(self, *args: object, status: int | None = 0) -> Any:
        """Run a command with `--json`, and parse its output."""
        return json.loads(self(*args, "--json", status=status).out)

    def rows(self, sql: str, *args: object) -> list[tuple[Any, ...]]:
        """The result of `tidebook query`, as tuples."""
        return [tuple(row.values()) for row in self.json("query", sql, *args)]

    def start(
        self, *args: object, kill_at: int | None = None, env: Mapping[str, str] | None = None, **options: Any
    ) -> Process:
        """Start a real process. With `kill_at`, it gets SIGKILL at that commit boundary, counted from 1."""
        arguments, env = list(map(str, args)), os.environ if env is None else env
        process: Process
        if kill_at:
            output = self.root.with_name(f"{self.root.name}.{kill_at}.out")
            process = KilledProcess(kill_at, arguments, self.root, output, env, **options)
        else:
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
            command = [sys.executable, "-m", "tidebook", *arguments]
            process = subprocess.Popen(command, cwd=self.root, env=self.environment(env), **options)
        self.processes.append(process)
        return process

    def environment(self, base: Mapping[str, str]) -> Mapping[str, str]:
        """The environment variables of a new process."""
        return base

    def end_processes(self) -> None:
        for process in self.processes:
            if process.poll() is None:
                process.kill()
            process.wait()


def finish(process: Process, status: int | None = 0) -> str:
    """Wait for a process, check its exit status unless `status` is None, and return its output."""
    output, _ = process.communicate(timeout=120)
    assert status is None or process.returncode == status, output
    return output


def wait_until(condition: Callable[[], T], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
