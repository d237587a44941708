"""What a worker can ask of the runner during an attempt. Each call is served on a thread of its own."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import fields
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

from tidebook.config.project import Project
from tidebook.errors import Failure
from tidebook.runner.dask.placement import commits_on_runner, needs_project_folder
from tidebook.task import Outcome, Task
from tidebook.templates.encryption import master_keys
from tidebook.templates.secrets import RegisteredSecrets

if TYPE_CHECKING:
    from tidebook.runner.dask.handover import Receiver

VERSION = version("tidebook")

_SERVED = ("project", "scope", "log", "resources", "vault", "progress", "confirm", "follow_first")
_NOT_SENT = (*_SERVED, "post_notices", "stop", "findings", "cleanup", "settings", "scratch_dir")


class Order(NamedTuple):
    fields: dict[str, Any]
    """The plain values of the Task."""
    variables: dict[str, Any]
    secrets: RegisteredSecrets
    hands_over: bool
    needs_folder: bool


class RunnerService:
    def __init__(self, task: Task) -> None:
        self.log, self.progress, self.vault, self.secrets = task.log, task.progress, task.vault, task.scope.secrets
        self.confirm, self.follow_first, self.post_notices = task.confirm, task.follow_first, task.post_notices
        self.committed: Outcome | None = None
        """Set once rows that the worker handed over are in their destination, whatever then becomes of the worker."""
        self._task = task
        self._locks: dict[str, ExitStack] = {}

    def order(self, worker: str, its_version: str) -> Order:
        if its_version != VERSION:
            raise Failure(
                f"Worker {worker} has Tidebook {its_version}, and the runner has {VERSION}. Install the same on both."
            )
        task = self._task
        task.stop.check()
        task.log.info(f"Worker: {worker}")
        return Order(
            {
                field.name: getattr(task, field.name)
                for field in fields(Task)
                if field.init and field.name not in _NOT_SENT
            },
            dict(task.scope.values),
            self.secrets.known(),
            commits_on_runner(task, task.job),
            needs_project_folder(task, task.job),
        )

    def project(self) -> Project:
        return self._task.project

    def master_keys(self, create: bool) -> list[str]:
        return master_keys(create=create)

    def shared(self, name: Hashable, kind: Callable[[], Any], method: str, *args: Any) -> Any:
        return getattr(self._task.resources.shared(name, kind), method)(*args)

    def lock(self, name: str) -> None:
        held = ExitStack()
        held.enter_context(self.vault.lock(name))
        self._locks[name] = held

    def unlock(self, name: str) -> None:
        self._locks.pop(name).close()

    @cached_property
    def destination(self) -> "Receiver":
        from tidebook.runner.dask.handover import Receiver

        return Receiver(self._task.context())

    def commit(self, *args: Any) -> Outcome:
        self.committed = self.destination.commit(*args)
        return self.committed

    def unlock_all(self) -> None:
        for name in list(self._locks):
            self.unlock(name)
