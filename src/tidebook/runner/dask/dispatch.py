"""The runner's side of an attempt on Dask: submit the unit, serve its worker, and see that it has really ended."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from operator import attrgetter

from distributed import Client, Future, KilledWorker
from distributed.comm import get_address_host

from tidebook.connectors.registry import open_destination
from tidebook.errors import Failure, TidebookError, Transient
from tidebook.processes import end_processes
from tidebook.runner.dask.channel import Cut, End, Line, Pulse, Reply, Request, portable
from tidebook.runner.dask.cluster import Cluster, in_background
from tidebook.runner.dask.service import RunnerService
from tidebook.runner.dask.worker import do_unit
from tidebook.task import Outcome, Task

_STOP_SECONDS = 15
"""How long a worker has to end its work. A command may take five of them."""
_STRAY_SECONDS = 8
_WATCH_SECONDS = 1
_NOTICE_SECONDS = 10
_MOST_CALLS = 64
_RUNNING = "dask processes"
"""The note of an attempt that may have processes on a worker's host."""


class _Lost(Transient):
    """It is not known how the worker ended."""


def dispatch(cluster: Cluster, task: Task) -> Outcome:
    if task.job.starts_processes:
        task.resources.rest()
        _end_strays(cluster.client, task)
    if outcome := _committed(task, cluster.in_doubt.get(task.unit)):
        return outcome
    desk = RunnerService(task)
    try:
        return _Attempt(cluster, task, desk).run()
    except TidebookError as error:
        if desk.committed:
            return desk.committed
        if not isinstance(error, _Lost):
            raise
        cluster.in_doubt[task.unit] = task.token
        _end_strays(cluster.client, task)
        task.stop.check()
        if outcome := _committed(task, task.token):
            return outcome
        raise


def _committed(task: Task, token: str | None) -> Outcome | None:
    """A worker can be lost between its commit and its report. To do the unit again could then append it twice."""
    if token and task.job.keeps_receipts:
        for receipt in open_destination(task, task.job).begin(task).receipts:
            if receipt.token == token:
                task.log.info("The worker had committed before it was lost.")
                return Outcome(receipt.pulled.rows, 0, receipt.pulled.checksum, receipt.watermark)
    return None


def _end_strays(client: Client, task: Task) -> None:
    """A command outlives a worker that is killed. Another worker on its host ends it, or the runner if it is there."""
    if not (note := task.progress.get(_RUNNING)):
        return
    token, host = note.split()

    async def on_host() -> None:
        if client.status != "running":
            return
        if neighbours := [worker for worker in await client.nthreads() if get_address_host(worker) == host]:
            await client.run(_end_processes, token, workers=neighbours, on_error="ignore")

    ending = in_background(client, on_host())
    end_processes(token)
    wait([ending], _STRAY_SECONDS)
    ending.cancel()


async def _end_processes(token: str) -> None:
    await asyncio.to_thread(end_processes, token)


class _Attempt:
    def __init__(self, cluster: Cluster, task: Task, desk: RunnerService) -> None:
        self._cluster, self._client, self._task, self._desk = cluster, cluster.client, task, desk
        self._has_processes = task.job.starts_processes
        self._worker: str | None = None
        self._began = self._pulsed = time.monotonic()
        self._stopping_since: float | None = None
        self._told_of_wait = False

    def run(self) -> Outcome:
        task = self._task
        if self._client.status != "running":
            raise Transient("The connection to the Dask scheduler was lost. Start the scheduler, and run again.")
        # The worker gives up on a silent runner before the ledger does, so its work has ended by a takeover.
        patience = task.project.lease.seconds * 2 / 3
        with ExitStack() as exits:
            exits.callback(self._desk.unlock_all)
            calls = exits.enter_context(ThreadPoolExecutor(_MOST_CALLS))
            line = exits.enter_context(closing(Line(self._client, task.token, is_worker=False)))
            future = self._client.submit(do_unit, self._cluster.id, task.token, patience, key=f"tidebook-{task.token}")
            exits.callback(future.release)
            exits.callback(line.attend(self._watch(line)).cancel)
            while not isinstance(message := line.receive(), End):
                if isinstance(message, Cut):
                    raise self._lost(message.why)
                if isinstance(message, Request):
                    self._admit(message)
                    calls.submit(self._serve, line, message)
                self._tend(line, future)
        task.findings.extend(message.findings)
        if isinstance(message.result, Outcome):
            return message.result
        if self._has_processes:
            task.progress.set(_RUNNING, None)
        raise message.result

    def _admit(self, call: Request) -> None:
        """Dask gives a lost worker's task to another, whatever `retries` says. That one never gets the order."""
        if call.method == "order":
            if self._worker:
                raise self._lost("it left the cluster")
            self._worker = call.args[0]
            if self._has_processes:
                self._task.progress.set(_RUNNING, f"{self._task.token} {get_address_host(call.args[0])}")

    def _serve(self, line: Line, call: Request) -> None:
        try:
            line.send(Reply(call.id, attrgetter(call.method)(self._desk)(*call.args)))
        except Exception as caught:
            error, trace = portable(caught)
            line.send(Reply(call.id, error=error))
            self._task.log.info(trace)

    def _tend(self, line: Line, future: Future) -> None:
        task, now = self._task, time.monotonic()
        if not self._worker:
            task.stop.check()
            if future.status == "error":
                raise _not_started(future)
            if not self._told_of_wait and now - self._began > _NOTICE_SECONDS:
                self._told_of_wait = True
                task.log.notice(f"{task.job.name}: waiting for a free Dask worker.")
        if future.status == "cancelled":
            raise self._lost("Dask cancelled the task")
        if task.stop.reason and self._stopping_since is None:
            self._stopping_since = now
            line.send(Pulse(portable(task.stop.reason)[0]))
        if self._stopping_since and now - self._stopping_since > _STOP_SECONDS:
            raise self._lost("it did not stop when told to")
        if self._worker and now - self._pulsed > task.project.lease.seconds / 12:
            self._pulsed = now
            line.send(Pulse(None))

    async def _watch(self, line: Line) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._worker and not await self._client.nthreads([self._worker]):
                return line.cut("it left the cluster")

    def _lost(self, why: str) -> Transient:
        if not self._worker:
            return Transient(f"No Dask worker took the unit: {why}. Check the cluster.")
        return _Lost(f"The Dask worker {self._worker} was lost: {why}. If that recurs, look at Dask's logs.")


def _not_started(future: Future) -> Failure:
    error = None
    with suppress(Exception):
        error = future.exception(timeout=_WATCH_SECONDS)
    if isinstance(error, KilledWorker):
        return Transient("Several Dask workers died before one could start the unit. Check the cluster.")
    return Failure(
        f"Dask could not start the unit: {error} "
        "The scheduler and every worker need the same Tidebook, Python and Dask as the runner."
    )
