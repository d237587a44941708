"""A project folder, driven through the command line."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import psutil
from click.testing import CliRunner

import tidebook

from support.killed import Doomed


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


class Workspace:
    def __init__(self, root):
        self.root = root
        self.processes = []
        self.hides_pandas = False
        self.ledger = None
        """A PostgreSQL database that every config of this project uses as its ledger."""
        root.mkdir(parents=True, exist_ok=True)

    def configure(self, yaml):
        return self.write("tidebook.yml", f"{dedent(yaml)}\nledger: {self.ledger.url}\n" if self.ledger else yaml)

    def lose_ledger(self):
        shutil.rmtree(self.root / ".tidebook")
        if self.ledger:
            self.ledger("drop schema tidebook cascade")

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        # A file that changed a moment ago is taken to be still growing.
        self.age(path)
        return path

    def age(self, path):
        earlier = time.time_ns() - 3600 * 10**9
        os.utime(path, ns=(earlier, earlier))

    def edit(self, old, new, name="tidebook.yml"):
        """The ledger's URL is left alone, since its port and name are random."""
        text, *rest = (self.root / name).read_text().partition(self.ledger.url if self.ledger else "\0")
        assert old in text
        self.write(name, "".join((text.replace(old, new), *rest)))

    def lines(self, name):
        path = self.root / name
        return path.read_text().splitlines() if path.exists() else []

    def __call__(self, *args, status=0, stdin=None, user_traceback=False):
        """Run a command in this process, which spares each test the start-up of Python, Arrow and DuckDB.

        The output must have no traceback. With `user_traceback` it must have one, of the user's own code only.
        """
        from tidebook.cli import command_line

        arguments = ["-C", str(self.root), *map(str, args)]
        result = CliRunner().invoke(command_line, arguments, input=stdin, catch_exceptions=False)
        assert status is None or result.exit_code == status, result.output
        assert ("Traceback" in result.output) == user_traceback, result.output
        assert f'File "{Path(tidebook.__file__).parent}' not in result.output, result.output
        return Result(result.exit_code, result.stdout, result.stderr)

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status).out)

    def rows(self, sql, *args):
        """The result of `tidebook query`, as tuples."""
        return [tuple(row.values()) for row in self.json("query", sql, *args)]

    def start(self, *args, kill_at=None, **options):
        """Start a real process. With `kill_at`, it gets SIGKILL at that commit boundary, counted from 1."""
        args = list(map(str, args))
        if kill_at:
            process = Doomed(
                kill_at, args, self.root, self.root.with_name(f"{self.root.name}.{kill_at}.out"), **options
            )
        else:
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
            options["env"] = self.environment(options.get("env", os.environ))
            process = subprocess.Popen([sys.executable, "-m", "tidebook", *args], cwd=self.root, **options)
        self.processes.append(process)
        return process

    def environment(self, base):
        """For a process that is started, so that it sees what a plain install has."""
        paths = filter(None, (self.hides_pandas and str(Path(__file__).with_name("no_pandas")), base.get("PYTHONPATH")))
        return {**base, "PYTHONPATH": os.pathsep.join(paths)}

    def end_processes(self):
        for process in self.processes:
            if process.poll() is None:
                process.kill()
            process.wait()


def finish(process, status=0):
    output, _ = process.communicate(timeout=120)
    assert status is None or process.returncode == status, output
    return output


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def freeze_while_idle(runner, project):
    """SIGSTOP at a moment when the runner has neither file open for writing, or it would block everyone."""

    def frozen():
        runner.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(runner.pid).status() == psutil.STATUS_STOPPED)
        with closing(sqlite3.connect(project.root / ".tidebook/ledger.db", timeout=0)) as db, suppress(sqlite3.Error):
            db.execute("begin immediate")
            if not any("warehouse" in file.path for file in psutil.Process(runner.pid).open_files()):
                return True
        return runner.send_signal(signal.SIGCONT)

    wait_until(frozen)
