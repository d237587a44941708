"""Handing a plan's units to threads."""

from collections import deque
from collections.abc import Sequence

from tidebook.errors import Stopped
from tidebook.ledger.claims import Held
from tidebook.planning.plan import Planned
from tidebook.runner.attempt import Worker
from tidebook.runner.results import UnitResult

_MOST_THREADS = 256


def work_through(worker: Worker, planned: Sequence[Planned]) -> tuple[list[UnitResult], int]:
    """The results, and how many units were left untried because the run is stopping.

    A unit that another run has is waited for, since a run that ends well must mean that its units are done.
    """
    run = worker.run
    results: list[UnitResult] = []
    queue = deque(planned)
    told: set[int] = set()
    while held := _one_pass(worker, queue, results):
        queue.extend(unit for unit, _ in held)
        holders = {holder.run_id for _, holder in held}
        for run_id in holders - told:
            run.session.log.notice(f"{worker.binding.job.name}: waiting for units that run {run_id} is doing.")
        told |= holders
        try:
            run.wait()
        except Stopped:
            break
        if holders - {holder.id for holder in run.ledger.runs.runners()}:
            worker.mend()  # a run that has ended may have died between a commit and its entry
    return results, len(queue)


def _one_pass(worker: Worker, queue: deque[Planned], results: list[UnitResult]) -> list[tuple[Planned, Held]]:
    run, pause = worker.run, worker.binding.job.pause.seconds
    held: list[tuple[Planned, Held]] = []

    def work() -> None:
        while not run.stopping:
            try:
                planned = queue.popleft()
            except IndexError:
                return
            try:
                result = worker.do(planned)
            except Stopped:
                queue.appendleft(planned)
                run.heed_ledger()
                return
            if result is None:
                run.session.observer.unit_skipped(planned.unit)
            elif isinstance(result, Held):
                held.append((planned, result))
            else:
                results.append(result)
                run.pause(pause if queue else 0)

    run.in_threads([work] * min(worker.threads, len(queue), _MOST_THREADS))
    return held
