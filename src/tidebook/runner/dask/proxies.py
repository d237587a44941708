"""A worker's stand-ins for the parts of a Task that only the runner has."""

import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

from tidebook.connectors.context import Resources, StopSignal
from tidebook.errors import TidebookError, Transient
from tidebook.runner.dask.channel import Cut, Line, Pulse, Reply, Request
from tidebook.templates.secrets import RegisteredSecrets, Secrets, credentials_in

T = TypeVar("T")


class RunnerClient:
    """Calls go on after `stop`, since work that ends has things to report. They fail once the runner is gone."""

    def __init__(self, line: Line) -> None:
        self.stop = StopSignal()
        self._line = line
        self._lock = threading.Lock()
        self._waiting: dict[bytes, Future[Reply]] = {}
        self._gone: str | None = None

    def call(self, method: str, *args: Any) -> Any:
        call, answer = Request(os.urandom(8), method, args), Future[Reply]()
        with self._lock:
            if self._gone:
                raise Transient(self._gone)
            self._waiting[call.id] = answer
        self._line.send(call)
        if (reply := answer.result()).error:
            raise reply.error
        return reply.value

    def listen(self, patience: float, is_cancelled: Callable[[], bool]) -> None:
        heard = time.monotonic()
        while not isinstance(message := self._line.receive(), Cut):
            if isinstance(message, Reply) and (answer := self._waiting.pop(message.id, None)):
                answer.set_result(message)
            elif isinstance(message, Pulse) and message.stop:
                self.stop.set(message.stop)
            if message is not None:
                heard = time.monotonic()
            elif time.monotonic() - heard > patience:
                self._line.cut(f"it was silent for {patience:.0f} s")
            if is_cancelled():
                self._line.cut("it left the cluster")
        with self._lock:
            self._gone = f"The Dask worker lost the runner: {message.why}."
        self.stop.set(Transient(self._gone))
        for call_id, answer in self._waiting.items():
            answer.set_result(Reply(call_id, error=Transient(self._gone)))


class Remote:
    """An object whose methods run on the runner."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def __contains__(self, item: object) -> bool:
        return bool(self._call("__contains__", item))


def part_of(runner: RunnerClient, name: str) -> Any:
    return Remote(lambda method, *args: runner.call(f"{name}.{method}", *args))


class RemoteVault:
    def __init__(self, runner: RunnerClient) -> None:
        self._runner = runner

    def get(self, name: str) -> str | None:
        return cast(str | None, self._runner.call("vault.get", name))

    def set(self, name: str, value: str | None) -> None:
        self._runner.call("vault.set", name, value)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        self._runner.call("lock", name)
        try:
            yield
        finally:
            with suppress(TidebookError):  # The runner lets go by itself when the attempt ends.
                self._runner.call("unlock", name)


class RemoteResources(Resources):
    def __init__(self, runner: RunnerClient, own: Resources) -> None:
        super().__init__()
        self._runner, self._own = runner, own

    def get(self, name: Hashable, open_it: Callable[[], T]) -> T:
        return self._own.get(name, open_it)

    def shared(self, name: Hashable, kind: Callable[[], T]) -> T:
        return cast(T, Remote(partial(self._runner.call, "shared", name, kind)))


class RemoteSecrets(Secrets):
    """The runner masks all that comes back, so it hears of a secret before the worker can use it."""

    def __init__(self, runner: RunnerClient, known: RegisteredSecrets) -> None:
        self._runner = runner
        self._told = set(known)
        self._variables: dict[str, str | None] = {}
        super().__init__()
        self.__setstate__(known)
        self.add_environment()

    def add(self, value: str, variable: str | None = None) -> None:
        if (value, variable) not in self._told:
            self._runner.call("secrets.add", value, variable)
            self._told.add((value, variable))
        super().add(value, variable)

    def add_environment(self) -> None:
        """A command on the worker has the worker's environment."""
        for part in credentials_in(os.environ):
            self.add(part)

    def find_env(self, name: str) -> str | None:
        if name not in self._variables:
            if (value := self._runner.call("secrets.find_env", name)) is not None:
                self.add(value, name)
            self._variables[name] = value
        return self._variables[name]

    def _master_keys(self, *, create: bool) -> list[str]:
        return cast(list[str], self._runner.call("master_keys", create))
