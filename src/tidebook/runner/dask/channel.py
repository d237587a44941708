"""A pair of Dask queues between the runner and the worker of one attempt, and what goes through them.

Nothing of the unit is an argument or a result of Dask's task, since Dask logs those.
"""

import asyncio
import pickle
import traceback
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeAlias

from distributed import Client, Queue

from tidebook import errors
from tidebook.errors import Failure, TidebookError
from tidebook.ledger.findings import Finding
from tidebook.runner.dask.cluster import in_background
from tidebook.task import Outcome

_TICK_SECONDS = 0.1
_CLOSE_SECONDS = 2


class Request(NamedTuple):
    """A worker calls a method of the runner's `RunnerService`."""

    id: bytes
    method: str
    args: tuple[Any, ...]


class Reply(NamedTuple):
    id: bytes
    value: Any = None
    error: TidebookError | None = None


class Pulse(NamedTuple):
    """The runner is alive, and with a `stop` wants the work to end."""

    stop: TidebookError | None


class End(NamedTuple):
    result: Outcome | TidebookError
    findings: list[Finding]


class Cut(NamedTuple):
    """Nothing more will come."""

    why: str


Message: TypeAlias = Request | Reply | Pulse | End | Cut


def portable(error: Exception) -> tuple[TidebookError, str]:
    """An error that another process can rebuild, and the traceback if it was not expected."""
    if not isinstance(error, TidebookError):
        return Failure(f"{type(error).__name__}: {error}"), "".join(traceback.format_exception(error))
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return kind(str(error)), ""


class Line:
    """No method blocks for long, whatever has become of the scheduler or the other end."""

    def __init__(self, client: Client, token: str, *, is_worker: bool) -> None:
        self._client = client
        self._received: SimpleQueue[Message] = SimpleQueue()
        self._unsent: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._carrying = self.attend(self._carry(token, is_worker))

    def send(self, message: Message) -> None:
        self._client.loop.add_callback(self._unsent.put_nowait, pickle.dumps(message))

    def receive(self) -> Message | None:
        """None after a moment without a message."""
        try:
            return self._received.get(timeout=_TICK_SECONDS)
        except Empty:
            return None

    def cut(self, why: str) -> None:
        self._received.put(Cut(why))

    def attend(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        """Run something beside the line, which is cut if that fails."""

        def ended(future: Future[None]) -> None:
            if not future.cancelled() and (error := future.exception()):
                self.cut(f"the connection to the Dask scheduler was lost ({type(error).__name__})")

        future = in_background(self._client, work)
        future.add_done_callback(ended)
        return future

    def close(self) -> None:
        self._client.loop.add_callback(self._unsent.put_nowait, None)
        wait([self._carrying], _CLOSE_SECONDS)

    async def _carry(self, token: str, is_worker: bool) -> None:
        ends = ("worker", "runner") if is_worker else ("runner", "worker")
        # Awaiting a Queue would count it twice in the scheduler, which would then never drop it.
        opening = (asyncio.to_thread(Queue, f"tidebook-{token}-{end}", self._client) for end in ends)
        inbox, outbox = await asyncio.gather(*opening)
        try:
            if is_worker:
                # A `get` outlives its worker. One that died unheard would swallow the next worker's first reply.
                await outbox.put(await self._unsent.get())
            await asyncio.gather(self._listen(inbox), self._speak(inbox, outbox))
        finally:
            inbox.close()
            outbox.close()

    async def _listen(self, inbox: Queue) -> None:
        # With no timeout, because the scheduler logs each one that passes as an error.
        while (data := await inbox.get()) is not None:
            self._received.put(pickle.loads(data))
        self.cut("the other end hung up")

    async def _speak(self, inbox: Queue, outbox: Queue) -> None:
        while (data := await self._unsent.get()) is not None:
            await outbox.put(data)
        await asyncio.gather(outbox.put(None), inbox.put(None))
