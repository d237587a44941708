"""Handing a plan's units to threads."""

from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from tidebook.errors import Stopped
from tidebook.ledger.claims import Held
from tidebook.ledger.runs import Status
from tidebook.planning.plan import Planned
from tidebook.runner.attempt import Doing, UnitExecutor
from tidebook.runner.results import UnitResult
from tidebook.task import Deferred
from tidebook.wording import counted

_MOST_THREADS = 256
_LONGEST_STRIDE = 100


def work_through(crew: UnitExecutor, planned: Sequence[Planned]) -> tuple[list[UnitResult], int]:
    """The results, and how many units were left untried because the run is stopping.

    A unit that another run has is waited for, since a run that ends well must mean that its units are done.
    """
    run, runtime, bound = crew.run, crew.run.runtime, crew.bound
    results: list[UnitResult] = []
    queue = deque(planned)
    told: set[int] = set()
    while not run.stopping and queue:
        put_off, holders = _Pass(crew, queue, results).run()
        for run_id in holders - told:
            runtime.log.notice(f"{bound.job.name}: waiting for units that run {run_id} is doing.")
        told |= holders
        if holders:
            with suppress(Stopped):
                run.wait()
                if holders - run.ledger.liveness().live_run_ids:
                    crew.sync_ledger()  # a run that has ended may have died between a commit and its entry
        if put_off:
            done = run.ledger.claims.list_done_since(
                runtime.environment, bound.job.name, str(bound.fingerprint.basis), crew.planned_at
            )
            for one in put_off:
                runtime.observer.unit_skipped(one.unit) if one.unit in done else queue.append(one)
    return results, len(queue)


class _Pass:
    """Once through the queue."""

    def __init__(self, crew: UnitExecutor, queue: deque[Planned], results: list[UnitResult]) -> None:
        self._crew, self._queue, self._results = crew, queue, results
        self._run, self._job = crew.run, crew.bound.job
        self._put_off: list[Planned] = []
        self._holders: set[int] = set()

    def run(self) -> tuple[list[Planned], set[int]]:
        """Returns the units that were left to other runs for now, and those runs."""
        from tidebook.runner.parking import Parking  # A run with nothing to do is spared its imports.

        with self._run.guarding() as guarded, closing(Parking(self._job.timeout)) as parking:

            def work() -> None:
                while not self._run.stopping and (taken := self._take(1)):
                    doing = self._crew.do(taken[0])
                    if deferred := self._advance(taken[0], doing):
                        parking.park(deferred, partial(guarded, partial(self._finish, taken[0], doing)))

            self._run.in_threads([work] * min(self._crew.threads, len(self._queue), _MOST_THREADS))
        return self._put_off, self._holders

    def _finish(self, planned: Planned, doing: Doing) -> None:
        while self._advance(planned, doing):
            pass

    def _advance(self, planned: Planned, doing: Doing) -> Deferred | None:
        try:
            return next(doing)
        except StopIteration as end:
            if isinstance(end.value, UnitResult):
                self._ended(end.value)
            else:
                self._give_way(planned, end.value)
        except Stopped:
            self._queue.appendleft(planned)
            self._run.check_stop_request()
        return None

    def _ended(self, result: UnitResult) -> None:
        self._results.append(result)
        if self._job.loads_in_order and result.status == Status.FAILED and self._queue:
            later = counted(len(self._take(len(self._queue))), "later file")
            self._run.runtime.log.notice(f"{self._job.name}: left {later} for now, to keep the history in order.")
        self._run.pause(self._job.pause.seconds if self._queue else 0)

    def _give_way(self, planned: Planned, held: Held | None) -> None:
        """Another run is here. Leave it a stretch of a long plan, or the two would contend for every unit."""
        if held:
            self._holders.add(held.run_id)
            self._put_off.append(planned)
        else:
            self._run.runtime.observer.unit_skipped(planned.unit)
        left = len(self._queue)
        self._put_off += self._take(left if self._job.loads_in_order else min(left // _LONGEST_STRIDE, _LONGEST_STRIDE))

    def _take(self, count: int) -> list[Planned]:
        taken: list[Planned] = []
        with suppress(IndexError):
            while len(taken) < count:
                taken.append(self._queue.popleft())
        return taken
