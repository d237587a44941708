"""The runner's side of an attempt on Dask: submit the unit, serve its worker, and recover if the worker is lost."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from operator import attrgetter

from distributed import Client, Future, KilledWorker
from distributed.comm import get_address_host

from tidebook.errors import Failure, TidebookError, Transient
from tidebook.load.registry import open_destination
from tidebook.processes import end_processes
from tidebook.runner.dask.channel import Channel, Disconnected, Finished, Heartbeat, Reply, Request, to_portable_error
from tidebook.runner.dask.cluster import Cluster, run_on_event_loop
from tidebook.runner.dask.service import RunnerService
from tidebook.runner.dask.worker import run_unit
from tidebook.task import Outcome, Task

_STOP_SECONDS = 15
"""How long a worker has to abort a unit. Ending a command may take five seconds."""
_ORPHAN_SECONDS = 8
_WATCH_SECONDS = 1
_NOTICE_SECONDS = 10
_MAX_REQUESTS = 64
_PROCESSES_NOTE = "dask processes"
"""The name of the note that holds the token and the host of an attempt that may have processes running."""


class _WorkerLost(Transient):
    """The worker took the unit and never reported a result, so it may or may not have committed."""


def dispatch(cluster: Cluster, task: Task) -> Outcome:
    """Perform an attempt on a worker, and wait for its outcome."""
    if task.job.starts_processes:
        task.resources.release_idle()
        _end_orphaned_processes(cluster.client, task)
    if outcome := _find_committed(task, cluster.in_doubt.get(task.unit)):
        return outcome
    service = RunnerService(task)
    try:
        return _RemoteAttempt(cluster, task, service).run()
    except TidebookError as error:
        if service.committed:
            return service.committed
        if not isinstance(error, _WorkerLost):
            raise
        cluster.in_doubt[task.unit] = task.token
        _end_orphaned_processes(cluster.client, task)
        task.stop.check()
        if outcome := _find_committed(task, task.token):
            return outcome
        raise


def _find_committed(task: Task, token: str | None) -> Outcome | None:
    """The outcome of a lost attempt, if the destination has its receipt.

    A worker can be lost between its commit and its report. Repeating the unit could then append its rows twice.
    """
    if token and task.job.keeps_receipts:
        for receipt in open_destination(task, task.job).read_state(task).receipts:
            if receipt.token == token:
                task.log.info("The worker had committed before it was lost.")
                return Outcome(receipt.pulled.rows, 0, receipt.pulled.checksum, receipt.watermark)
    return None


def _end_orphaned_processes(client: Client, task: Task) -> None:
    """End the commands that a killed worker left running, through another worker on its host or on this machine."""
    if not (note := task.progress.get(_PROCESSES_NOTE)):
        return
    token, host = note.split()

    async def end_on_workers() -> None:
        if client.status != "running":
            return
        if on_same_host := [worker for worker in await client.nthreads() if get_address_host(worker) == host]:
            await client.run(_end_processes, token, workers=on_same_host, on_error="ignore")

    ending = run_on_event_loop(client, end_on_workers())
    end_processes(token)
    wait([ending], _ORPHAN_SECONDS)
    ending.cancel()


async def _end_processes(token: str) -> None:
    await asyncio.to_thread(end_processes, token)


class _RemoteAttempt:
    """Submits one Dask task, and serves its worker until it finishes or is lost."""

    def __init__(self, cluster: Cluster, task: Task, service: RunnerService) -> None:
        self._cluster, self._client, self._task, self._service = cluster, cluster.client, task, service
        self._has_processes = task.job.starts_processes
        self._worker: str | None = None
        self._began = self._last_heartbeat = time.monotonic()
        self._stopping_since: float | None = None
        self._wait_reported = False

    def run(self) -> Outcome:
        task = self._task
        if self._client.status != "running":
            raise Transient("The connection to the Dask scheduler was lost. Start the scheduler, and run again.")
        # The worker gives up on a silent runner before the ledger does, so it has stopped before any takeover.
        silence_limit = task.project.lease.seconds * 2 / 3
        with ExitStack() as exits:
            exits.callback(self._service.unlock_all)
            threads = exits.enter_context(ThreadPoolExecutor(_MAX_REQUESTS))
            channel = exits.enter_context(closing(Channel(self._client, task.token, is_worker=False)))
            future = self._client.submit(
                run_unit, self._cluster.id, task.token, silence_limit, key=f"tidebook-{task.token}"
            )
            exits.callback(future.release)
            exits.callback(channel.run_alongside(self._watch_worker(channel)).cancel)
            while not isinstance(message := channel.receive(), Finished):
                if isinstance(message, Disconnected):
                    raise self._lost_error(message.reason)
                if isinstance(message, Request):
                    self._register_worker(message)
                    threads.submit(self._serve, channel, message)
                self._supervise(channel, future)
        task.findings.extend(message.findings)
        if isinstance(message.result, Outcome):
            return message.result
        if self._has_processes:
            task.progress.set(_PROCESSES_NOTE, None)
        raise message.result

    def _register_worker(self, request: Request) -> None:
        """Record the first worker that asks for the attempt, and treat a second as proof that the first was lost.

        Dask reschedules a lost worker's task even with `retries=0`, and the unit must not run twice in one attempt.
        """
        if request.method == "assign":
            if self._worker:
                raise self._lost_error("it left the cluster")
            self._worker = request.args[0]
            if self._has_processes:
                self._task.progress.set(_PROCESSES_NOTE, f"{self._task.token} {get_address_host(request.args[0])}")

    def _serve(self, channel: Channel, request: Request) -> None:
        try:
            channel.send(Reply(request.id, attrgetter(request.method)(self._service)(*request.args)))
        except Exception as caught:
            error, trace = to_portable_error(caught)
            channel.send(Reply(request.id, error=error))
            self._task.log.info(trace)

    def _supervise(self, channel: Channel, future: Future) -> None:
        """Check the Dask task, pass on a stop request, and send a heartbeat if one is due."""
        task, now = self._task, time.monotonic()
        if not self._worker:
            task.stop.check()
            if future.status == "error":
                raise _start_error(future)
            if not self._wait_reported and now - self._began > _NOTICE_SECONDS:
                self._wait_reported = True
                task.log.notice(f"{task.job.name}: waiting for a free Dask worker.")
        if future.status == "cancelled":
            raise self._lost_error("Dask cancelled the task")
        if task.stop.reason and self._stopping_since is None:
            self._stopping_since = now
            channel.send(Heartbeat(to_portable_error(task.stop.reason)[0]))
        if self._stopping_since and now - self._stopping_since > _STOP_SECONDS:
            raise self._lost_error("it did not stop when told to")
        if self._worker and now - self._last_heartbeat > task.project.lease.seconds / 12:
            self._last_heartbeat = now
            channel.send(Heartbeat(None))

    async def _watch_worker(self, channel: Channel) -> None:
        """Disconnect when the worker leaves the cluster. The task's future does not show that."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._worker and not await self._client.nthreads([self._worker]):
                return channel.disconnect("it left the cluster")

    def _lost_error(self, reason: str) -> Transient:
        if not self._worker:
            return Transient(f"No Dask worker took the unit: {reason}. Check the cluster.")
        return _WorkerLost(f"The Dask worker {self._worker} was lost: {reason}. If that recurs, look at Dask's logs.")


def _start_error(future: Future) -> Failure:
    """Explain why the Dask task failed before its worker asked for the attempt."""
    error = None
    with suppress(Exception):
        error = future.exception(timeout=_WATCH_SECONDS)
    if isinstance(error, KilledWorker):
        return Transient("Several Dask workers died before one could start the unit. Check the cluster.")
    return Failure(
        f"Dask could not start the unit: {error} "
        "The scheduler and every worker need the same Tidebook, Python and Dask as the runner."
    )
