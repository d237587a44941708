"""Running Tidebook in a process that gets SIGKILL at its Nth commit boundary.

A boundary is the moment just before, and just after, any function of Tidebook that is named `commit`. That is
the name of every step that makes something durable: in the ledger, in databases and in stores.

The processes are forked from one that has done the imports, since a test may need a hundred of them.
"""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

import tidebook

from support.effort import EVERYTHING

DESTINATIONS = "tidebook.load. tidebook.destinations. tidebook.engines. tidebook.stores."
"""For KILL_IN, which holds the beginnings of the modules' names in which boundaries are counted."""

_SOURCE = Path(tidebook.__file__).parents[1]
_NOT_PRELOADED = {"__main__", "__init__", "spark", "web", "dask", "alerts", "alchemy", "starters", "demo"}
_modules = (path.relative_to(_SOURCE).with_suffix("").parts for path in _SOURCE.glob("tidebook/**/*.py"))
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["pandas", *(".".join(parts) for parts in _modules if _NOT_PRELOADED.isdisjoint(parts))])


def sweep(first=1, step=1):
    """Boundaries to kill at. A long sweep takes them all in CI, and a sample otherwise."""
    return itertools.count(first, step if EVERYTHING else step * 7)


class Doomed:
    """Enough of Popen for `finish`."""

    def __init__(self, boundary, args, folder, output, env=None):
        self._output = output
        self._process = _forks.Process(target=_run, args=(boundary, args, folder, output, dict(env or os.environ)))
        self._process.start()
        self.kill, self.wait = self._process.kill, self._process.join

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def communicate(self, timeout):
        self.wait(timeout)
        assert self.returncode is not None, "the process is still running"
        return self._output.read_text(), None


def _run(boundary, args, folder, output, environment):
    from tidebook.cli import command_line

    package = tuple(environment.get("KILL_IN", "tidebook.").split())
    crossed = itertools.count(1)

    def cross():
        if next(crossed) == boundary:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_return(frame, event, value):
        if event == "return":
            cross()
        return on_return

    def on_call(frame, event, value):
        if frame.f_code.co_name == "commit" and frame.f_globals["__name__"].startswith(package):
            cross()
            return on_return
        return None

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    threading.settrace(on_call)
    sys.settrace(on_call)
    command_line(args, "tidebook")
