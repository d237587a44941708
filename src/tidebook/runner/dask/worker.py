"""The worker's side of an attempt on Dask."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from distributed import get_client, get_worker, secede

from tidebook.actions import perform
from tidebook.connectors.context import ProjectSettings, Resources
from tidebook.errors import Failure, TidebookError
from tidebook.ledger.findings import Finding
from tidebook.runner.dask.channel import End, Line, portable
from tidebook.runner.dask.proxies import RemoteResources, RemoteSecrets, RemoteVault, RunnerClient, part_of
from tidebook.runner.dask.service import VERSION, Order
from tidebook.task import Outcome, Task
from tidebook.templates import Scope

_IDLE_SECONDS = 5


def do_unit(run_id: str, token: str, patience: float) -> None:
    """Dask's task. It raises nothing, because Dask would log the error unmasked."""
    worker, key = get_worker(), f"tidebook-{token}"

    def is_cancelled() -> bool:
        """Dask cancels the tasks of a client that has disconnected, but cannot interrupt their threads."""
        return key in worker.state.tasks and worker.state.tasks[key].state == "cancelled"

    findings: list[Finding] = []
    with closing(Line(get_client(), token, is_worker=True)) as line:
        runner = RunnerClient(line)
        threading.Thread(target=runner.listen, args=(patience, is_cancelled), daemon=True).start()
        try:
            order = runner.call("order", worker.address, VERSION)
            with _RUNS.using(run_id) as resources:
                task = _task(runner, order, resources, Path(worker.local_directory), findings)
                line.send(End(_perform(task, order, runner), findings))
        except Exception as caught:
            # A call that was broken off fails in a way of its own, which is not the cause.
            error, trace = portable(runner.stop.reason or caught)
            if trace:
                with suppress(TidebookError):
                    runner.call("log.info", trace)
            line.send(End(error, findings))


def _task(runner: RunnerClient, order: Order, resources: Resources, folder: Path, findings: list[Finding]) -> Task:
    project = resources.get("project", partial(runner.call, "project"))
    return Task(
        **order.fields,
        project=project,
        settings=resources.get("settings", lambda: ProjectSettings.of(project, order.fields["environment"])),
        scope=Scope(order.variables, RemoteSecrets(runner, order.secrets)),
        log=part_of(runner, "log"),
        stop=runner.stop,
        resources=RemoteResources(runner, resources),
        vault=RemoteVault(runner),
        progress=part_of(runner, "progress"),
        confirm=partial(runner.call, "confirm"),
        follow_first=partial(_follow_first, runner),
        post_notices=partial(runner.call, "post_notices"),
        findings=findings,
        scratch_dir=folder,  # Dask clears it if the worker dies.
    )


def _follow_first(runner: RunnerClient) -> None:
    """Gives up its thread of the worker, which the first unit may be waiting for."""
    secede()
    runner.call("follow_first")


def _perform(task: Task, order: Order, runner: RunnerClient) -> Outcome:
    if order.needs_folder and not task.project.root.is_dir():
        raise Failure(
            f"The job needs the project's folder, and the Dask worker has no {task.project.root}. "
            "Mount or copy it there, at the same path as on the runner."
        )
    with task.cleanup:
        if not order.hands_over:
            return perform(task)
        from tidebook.actions.load import load_into
        from tidebook.runner.dask.handover import Sender

        return load_into(task, Sender(runner))


class _Runs:
    """Each run's connection pools on this worker. They close when idle, as a killed run never says that it ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._resources: dict[str, Resources] = {}
        self._users: Counter[str] = Counter()
        self._timers: dict[str, threading.Timer] = {}

    @contextmanager
    def using(self, run_id: str) -> Iterator[Resources]:
        with self._lock:
            self._users[run_id] += 1
            resources = self._resources.setdefault(run_id, Resources())
        try:
            yield resources
        finally:
            with self._lock:
                self._users[run_id] -= 1
                if run_id in self._timers:
                    self._timers[run_id].cancel()
                timer = self._timers[run_id] = threading.Timer(_IDLE_SECONDS, self._close_if_idle, [run_id])
                timer.daemon = True
                timer.start()

    def _close_if_idle(self, run_id: str) -> None:
        with self._lock:
            if self._users[run_id] or run_id not in self._resources:
                return
            del self._users[run_id], self._timers[run_id]
            resources = self._resources.pop(run_id)
        resources.close()


_RUNS = _Runs()
