"""Reports whose lock a run waits for, and terminates the session of a runner that froze while it held one.

No server timeout can do that: none ends a session whose client stops in the middle of a COPY.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psycopg

from tidebook.context import ConnectorContext
from tidebook.engines.address import Address
from tidebook.engines.postgres.connecting import RUNNER_PATTERN, connect, this_runner
from tidebook.errors import Failure

_LONGEST_INTERVAL = 5.0

_BLOCKERS = """
with recursive waits(pid) as (
    select pid from pg_stat_activity
    where strpos(application_name, %(own)s) > 0 and wait_event_type = 'Lock' and datname = current_database()
    union
    select unnest(pg_blocking_pids(pid)) from waits
)
select pid, usename, application_name, {progress}, coalesce(wait_event_type = 'Client', false),
    case when state like 'idle%%' then extract(epoch from clock_timestamp() - state_change)::float else 0 end
from waits join pg_stat_activity a using (pid)
where strpos(application_name, %(own)s) = 0
"""
_TERMINATE = "select pg_terminate_backend(pid) from pg_stat_activity a where pid = %s and {progress} = %s"
_PROGRESS = "concat(state_change, (select bytes_processed from pg_stat_progress_copy c where c.pid = a.pid))"
_PROGRESS_BEFORE_14 = "concat(case state when 'active' then clock_timestamp() else state_change end)"


class _Blocker(NamedTuple):
    pid: int
    user: str
    application: str
    progress: str
    """Changes whenever its client sends or takes anything."""
    waits_for_client: bool
    idle_seconds: float


class LockWatch:
    """A thread that polls for blockers on its own connection, once a session has been open for some seconds."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._sessions: dict[object, tuple[float, ConnectorContext]] = {}
        self._silent_since: dict[tuple[int, str], float] = {}
        self._announced: set[int] = set()
        self._started, self._closed = threading.Lock(), threading.Event()

    @contextmanager
    def watching(self, context: ConnectorContext) -> Iterator[None]:
        """Register an open session for the duration of the block."""
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._watch, args=(context.settings.lease.seconds,), daemon=True).start()
        self._sessions[key := object()] = time.monotonic(), context
        try:
            yield
        finally:
            del self._sessions[key]

    def close(self) -> None:
        self._closed.set()

    def _watch(self, lease: float) -> None:
        interval = min(lease / 2, _LONGEST_INTERVAL)
        while not self._closed.wait(interval):
            for opened, context in list(self._sessions.values())[:1]:
                if time.monotonic() - opened >= interval:
                    # The sessions themselves report a server that cannot be reached.
                    with suppress(Failure, psycopg.Error), connect(self._address) as connection:
                        self._check_blockers(connection, context, lease)

    def _check_blockers(self, connection: psycopg.Connection[Any], context: ConnectorContext, lease: float) -> None:
        progress = _PROGRESS if connection.info.server_version >= 14_00_00 else _PROGRESS_BEFORE_14
        found = connection.execute(_BLOCKERS.format(progress=progress).encode(), {"own": this_runner()})
        blockers, now = [_Blocker(*row) for row in found], time.monotonic()
        self._silent_since = {
            (one.pid, one.progress): self._silent_since.get((one.pid, one.progress), now - one.idle_seconds)
            for one in blockers
            if one.waits_for_client and re.search(RUNNER_PATTERN, one.application)
        }
        for one in blockers:
            session = f"session {one.pid} ({one.application or 'no application name'}, user {one.user})"
            if one.pid not in self._announced:
                context.log.warning(f"Waiting for a lock in {self._address.label}, which {session} holds.")
            if now - self._silent_since.get((one.pid, one.progress), now) < lease:
                continue
            if connection.execute(_TERMINATE.format(progress=progress).encode(), (one.pid, one.progress)).fetchone():
                context.log.warning(f"Ended {session}: its runner held a lock, and was silent for longer than `lease`.")
        self._announced = {one.pid for one in blockers}
