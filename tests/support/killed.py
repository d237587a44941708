"""Running Tidebook in a process that gets SIGKILL at its Nth commit boundary.

A boundary is the moment just before, and just after, any function of Tidebook that is named `commit`. That is
the name of every step that makes something durable: in the ledger, in databases and in stores.

The processes are forked from one that has done the imports, since a test may need a hundred of them.
"""

import itertools
import multiprocessing
import os
import re
import signal
import sys
import threading
from pathlib import Path

import tidebook

from support.effort import EVERYTHING

BOUNDARIES = [
    "tidebook.components.outputs.Publisher.commit",
    "tidebook.destinations.files.delta_table.Table.commit",
    "tidebook.destinations.http.egress.HttpWriter.commit",
    "tidebook.destinations.http.outbox.Outbox.commit",
    "tidebook.engines.database.Database.commit",
    "tidebook.engines.postgres.adapter.Postgres.commit",
    "tidebook.engines.postgres.transactions.Direct.commit",
    "tidebook.engines.postgres.transactions.Pooled.commit",
    "tidebook.engines.spark.catalog.Catalog.commit",
    "tidebook.engines.spark.database.SparkDatabase.commit",
    "tidebook.engines.spark.table.SparkTable.commit",
    "tidebook.http.steps.BeforeSteps.commit",
    "tidebook.ledger.database.Database.commit",
    "tidebook.ledger.postgres.Postgres.commit",
    "tidebook.load.commit.commit",
    "tidebook.load.destination.Delivery.commit",
    "tidebook.runner.dask.handover.RowReceiver.commit",
    "tidebook.runner.dask.handover.RunnerDestination.commit",
    "tidebook.runner.dask.service.RunnerService.commit",
    "tidebook.stores.local.LocalStore.commit",
    "tidebook.stores.objects.Bucket.commit",
    "tidebook.stores.sftp.SftpStore.commit",
    "tidebook.stores.store.Store.commit",
]
"""Every `def commit` in the source. tests/test_boundaries.py fails if they differ, so a rename cannot lose one."""

DESTINATIONS = "tidebook.load. tidebook.destinations. tidebook.engines. tidebook.stores."
"""A value for the variable KILL_IN, which limits the boundaries to the modules whose names have these prefixes."""

_SOURCE = Path(tidebook.__file__).parents[1]
_NOT_PRELOADED = {"__main__", "__init__", "spark", "web", "dask", "alerts", "alchemy", "starters", "demo"}
_modules = (path.relative_to(_SOURCE).with_suffix("").parts for path in _SOURCE.glob("tidebook/**/*.py"))
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["pandas", *(".".join(parts) for parts in _modules if _NOT_PRELOADED.isdisjoint(parts))])


def sweep(first=1, step=1):
    """Boundaries to kill at. A long sweep takes them all in CI, and a sample otherwise."""
    return itertools.count(first, step if EVERYTHING else step * 7)


def _prefixes(environment):
    prefixes = tuple(environment.get("KILL_IN", "tidebook.").split())
    assert prefixes, "KILL_IN is empty"
    # The part of a dotted name before its class or function is the module, which is what `_run` matches.
    modules = [re.sub(r"(\._?[A-Z]\w*)*\.commit$", "", name) for name in BOUNDARIES]
    for prefix in prefixes:
        assert any(module.startswith(prefix) for module in modules), f"KILL_IN: {prefix} matches no commit boundary"
    return prefixes


class Doomed:
    """A Tidebook process that is killed at a boundary. It has enough of Popen's interface for `finish`."""

    def __init__(self, boundary, args, folder, output, env=None):
        self._output, env = output, dict(env or os.environ)
        self._process = _forks.Process(target=_run, args=(boundary, _prefixes(env), args, folder, output, env))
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


def _run(boundary, prefixes, args, folder, output, environment):
    from tidebook.cli import command_line

    crossed = itertools.count(1)

    def cross():
        if next(crossed) == boundary:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_return(frame, event, value):
        if event == "return":
            cross()
        return on_return

    def on_call(frame, event, value):
        if frame.f_code.co_name == "commit" and frame.f_globals["__name__"].startswith(prefixes):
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
