"""Runs in processes of their own, which outlive whatever started them."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import NamedTuple

from tidebook.config.project import Project
from tidebook.errors import TidebookError
from tidebook.runner.bound_job import RunOptions
from tidebook.runner.results import Observer
from tidebook.runner.runtime import Runtime
from tidebook.runner.takeover import take_over
from tidebook.times import SECOND, Instant

_TIME_TO_START = 60 * SECOND


class Part(NamedTuple):
    names: Sequence[str]
    options: RunOptions


class Order(NamedTuple):
    """All that the new process needs. It reads no config itself, so an edit meanwhile changes nothing."""

    config: Project
    environment: str
    as_of: Instant
    command: str
    record: str | None
    parts: Sequence[Part]
    """Done one after another, each with its own parameters."""

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names]

    def runtime(self) -> Runtime:
        runtime = Runtime(self.config, self.environment, None, Observer())
        runtime.as_of = self.as_of
        return runtime


def start(runtime: Runtime, order: Order) -> int:
    return spawn(runtime, reserve(runtime, order), order)


def reserve(runtime: Runtime, order: Order) -> int:
    return runtime.writable_ledger().runs.start(
        order.command,
        order.names,
        order.environment,
        as_of=order.as_of,
        lease=max(order.config.lease.average_micros, _TIME_TO_START),
        request=order.record,
        reserved=True,
    )


def spawn(runtime: Runtime, run_id: int, order: Order) -> int:
    runs = runtime.writable_ledger().runs
    try:
        # The order may hold secrets, so it goes in a file that has no name, and not on the command line.
        with TemporaryFile() as file:
            pickle.dump((run_id, order), file)
            file.seek(0)
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tidebook.invocation"],
                cwd=order.config.root,
                stdin=file,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    except OSError as error:
        runs.fail_unless_adopted(run_id, f"Its process could not be started: {error}.")
        return run_id
    runs.assign_process(run_id, process.pid)
    threading.Thread(target=_see_out, args=(process, run_id, order), daemon=True).start()
    return run_id


def _see_out(process: subprocess.Popen[bytes], run_id: int, order: Order) -> None:
    """Record a death at once. If this process is gone too, the next one to look at the ledger sees it."""
    if status := process.wait():
        with suppress(TidebookError), order.runtime() as runtime:
            if status > 0:
                message = f"Its process ended with status {status} before it began. Check that Tidebook still runs."
                runtime.ledger.runs.fail_unless_adopted(run_id, message)
            take_over(order.config, runtime.ledger, runtime.log, own_run=None)
