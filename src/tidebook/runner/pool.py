"""Handing a plan's units to threads."""

from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from tidebook.errors import Stopped
from tidebook.ledger.claims import Held
from tidebook.planning.plan import Planned
from tidebook.runner.attempt import Crew, Doing
from tidebook.runner.results import UnitResult
from tidebook.task import Deferred

_MOST_THREADS = 256
_LONGEST_STRIDE = 100


def work_through(crew: Crew, planned: Sequence[Planned]) -> tuple[list[UnitResult], int]:
    """The results, and how many units were left untried because the run is stopping.

    A unit that another run has is waited for, since a run that ends well must mean that its units are done.
    """
    run, runtime, binding = crew.run, crew.run.runtime, crew.binding
    results: list[UnitResult] = []
    queue = deque(planned)
    told: set[int] = set()
    while not run.stopping and queue:
        put_off, holders = _one_pass(crew, queue, results)
        for run_id in holders - told:
            runtime.log.notice(f"{binding.job.name}: waiting for units that run {run_id} is doing.")
        told |= holders
        if holders:
            with suppress(Stopped):
                run.wait()
                if holders - {holder.id for holder in run.ledger.runs.runners()}:
                    crew.mend()  # a run that has ended may have died between a commit and its entry
        if put_off:
            done = run.ledger.claims.done_since(
                runtime.environment, binding.job.name, binding.identity.basis_text, crew.planned_at
            )
            for one in put_off:
                runtime.observer.unit_skipped(one.unit) if one.unit in done else queue.append(one)
    return results, len(queue)


def _one_pass(crew: Crew, queue: deque[Planned], results: list[UnitResult]) -> tuple[list[Planned], set[int]]:
    """Returns the units that were left to other runs for now, and those runs."""
    from tidebook.runner.parking import Parking  # A run with nothing to do is spared its imports.

    run, job, parking = crew.run, crew.binding.job, Parking(crew.binding.job.timeout)
    put_off: list[Planned] = []
    holders: set[int] = set()

    def work() -> None:
        while not run.stopping and (taken := _take(queue, 1)):
            doing = crew.do(taken[0])
            if deferred := advance(taken[0], doing):
                parking.park(deferred, partial(guarded, partial(finish, taken[0], doing)))

    def finish(planned: Planned, doing: Doing) -> None:
        while advance(planned, doing):
            pass

    def advance(planned: Planned, doing: Doing) -> Deferred | None:
        try:
            return next(doing)
        except StopIteration as end:
            note(planned, end.value)
        except Stopped:
            queue.appendleft(planned)
            run.heed_ledger()
        return None

    def note(planned: Planned, result: UnitResult | Held | None) -> None:
        if isinstance(result, UnitResult):
            results.append(result)
            run.pause(job.pause.seconds if queue else 0)
            return
        if isinstance(result, Held):
            holders.add(result.run_id)
            put_off.append(planned)
        else:
            run.runtime.observer.unit_skipped(planned.unit)
        # Another run is here. Leave it a stretch of a long plan, or the two would contend for every unit.
        put_off.extend(_take(queue, min(len(queue) // _LONGEST_STRIDE, _LONGEST_STRIDE)))

    with run.guarding() as guarded, closing(parking):
        run.in_threads([work] * min(crew.threads, len(queue), _MOST_THREADS))
    return put_off, holders


def _take(queue: deque[Planned], count: int) -> list[Planned]:
    taken: list[Planned] = []
    with suppress(IndexError):
        while len(taken) < count:
            taken.append(queue.popleft())
    return taken
