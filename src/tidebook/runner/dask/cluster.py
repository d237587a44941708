"""A run's connection to a Dask cluster."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from distributed import Client, LocalCluster

from tidebook.config.compute import LOCAL, DaskCompute
from tidebook.errors import Failure
from tidebook.planning.units import Unit

T = TypeVar("T")

_CLOSE_SECONDS = 5


def run_on_event_loop(client: Client, work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine on the client's event loop. Unlike Dask's blocking calls, it can be cancelled or timed out."""
    return asyncio.run_coroutine_threadsafe(work, client.loop.asyncio_loop)


class Cluster:
    """A client of a Dask scheduler. With the address `local`, it also starts and owns the cluster."""

    def __init__(self, address: str, config: DaskCompute) -> None:
        self.id = os.urandom(12).hex()
        self.in_doubt: dict[Unit, str] = {}
        """For each unit whose worker was lost, the token of that attempt, which may have committed."""
        with ExitStack() as exits:
            try:
                target = exits.enter_context(_start_local(config)) if address == LOCAL else address
                self.client = Client(target, name="tidebook", set_as_default=False)
                exits.callback(self._disconnect)
                if address == LOCAL:
                    self.client.run(os.setpgid, 0, 0)  # Ctrl-C must reach only the runner, which stops the units.
            except (OSError, RuntimeError, ValueError, TypeError) as error:
                raise Failure(
                    f"Cannot use the Dask cluster `{address}`: {error}. "
                    "Check the address under `compute`, or do without the cluster: -p compute="
                ) from error
            self.close: Callable[[], None] = exits.pop_all().close

    def count_threads(self) -> int:
        try:
            return sum(self.client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise Failure(f"The connection to the Dask scheduler was lost: {error}") from error

    def _disconnect(self) -> None:
        with suppress(OSError):
            self.client.close(timeout=_CLOSE_SECONDS)


def _start_local(config: DaskCompute) -> LocalCluster:
    return LocalCluster(
        n_workers=config.workers or os.cpu_count(),
        threads_per_worker=config.threads,
        host="127.0.0.1",
        security=True,  # Without TLS keys, every user of the machine could run code through the port.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
