"""Runs in processes of their own, which outlive whatever started them."""

import os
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
from tidebook.runner.call import Call
from tidebook.runner.results import Observer
from tidebook.runner.session import Session
from tidebook.runner.takeover import take_over, this_machine
from tidebook.times import SECOND, Instant

_TIME_TO_START = 60 * SECOND


class Part(NamedTuple):
    names: Sequence[str]
    call: Call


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

    def session(self) -> Session:
        session = Session(self.config, self.environment, None, Observer())
        session.as_of = self.as_of
        return session


def start(session: Session, order: Order) -> int:
    return spawn(session, reserve(session, order), order)


def reserve(session: Session, order: Order) -> int:
    ledger = session.writable_ledger()
    return ledger.launches.reserve(
        lambda: ledger.runs.start(
            order.command,
            order.names,
            order.environment,
            as_of=order.as_of,
            machine=this_machine(),
            pid=os.getpid(),
            lease=max(order.config.lease.about, _TIME_TO_START),
            request=order.record,
        )
    )


def spawn(session: Session, run_id: int, order: Order) -> int:
    launches = session.writable_ledger().launches
    try:
        # The order may hold secrets, so it goes in a file that has no name, and not on the command line.
        with TemporaryFile() as file:
            pickle.dump((run_id, order), file)
            file.seek(0)
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tidebook.api.execution"],
                cwd=order.config.root,
                stdin=file,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    except OSError as error:
        launches.fail_unless_adopted(run_id, f"Its process could not be started: {error}.")
        return run_id
    launches.hand_over(run_id, process.pid)
    threading.Thread(target=_see_out, args=(process, run_id, order), daemon=True).start()
    return run_id


def _see_out(process: subprocess.Popen[bytes], run_id: int, order: Order) -> None:
    """Record a death at once. If this process is gone too, the next one to look at the ledger sees it."""
    if status := process.wait():
        with suppress(TidebookError), order.session() as session:
            if status > 0:
                message = f"Its process ended with status {status} before it began. Check that Tidebook still runs."
                session.ledger.launches.fail_unless_adopted(run_id, message)
            take_over(order.config, session.ledger, session.log, own_run=None)
