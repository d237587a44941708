"""The database of a SQL or component job. In a `--session` run, all such jobs take turns on one session."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tidebook.engines.address import writable_address_of
from tidebook.engines.database import Database
from tidebook.engines.opening import open_database
from tidebook.task import Task


class _Held(ExitStack):
    database: Database


@contextmanager
def job_database(task: Task) -> Iterator[Database]:
    connection = task.job.connection
    address = writable_address_of(task, connection)
    if not task.shares_session or not address.engine.keeps_sessions:
        with open_database(task, connection) as database:
            yield database
        return
    turn = task.resources.get(("session turn", address.url), threading.Lock)
    while not turn.acquire(timeout=0.1):
        task.stop.check()
    try:
        held = task.resources.get(("session", address.url), _Held)
        if not hasattr(held, "database"):
            held.database = held.enter_context(open_database(task, connection, "hold"))
            # Asked for again under a new name, so that it is closed before the pool that it came from.
            task.resources.get(("session end", address.url), lambda: held)
        held.database.stop = task.stop
        try:
            yield held.database
        finally:
            if not held.database.keeps_state:  # There is nothing to hold but a session that others could use.
                del held.database
                held.close()
    finally:
        turn.release()
