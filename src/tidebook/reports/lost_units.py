"""Finds the units that are done in the ledger but missing from their destination. It changes nothing."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tidebook.context import StopSignal
from tidebook.errors import Failure
from tidebook.planning.history import History
from tidebook.planning.units import Key, Unit, Window, gaps, merge_windows, overlaps_any
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.ledger_sync import runs_in_warehouse, warehouse_ids
from tidebook.runner.targets import is_own_receipt, open_targets
from tidebook.wording import counted

_TIME_LIMIT_SECONDS = 5


def find_lost_units(bound: BoundJob) -> tuple[set[Unit], str | None]:
    """Return a job's lost units, with a notice if there are any or if the destination could not be read."""
    runtime, job = bound.runtime, bound.job
    try:
        if not (job.keeps_receipts or runs_in_warehouse(bound)):
            return set(), None
        # The ledger is read first. It is written after the commit, so a unit with no receipt is really gone.
        if not (done := {*runtime.ledger.units.list_tokens(runtime.environment, job.name)[1].values()}):
            return set(), None
        lost, where = (_without_receipts if job.keeps_receipts else _in_former_warehouse)(bound, done)
    except Failure as error:
        return set(), runtime.secrets.mask(
            f"Its destination could not be read, so this status comes from the ledger alone. {error}"
        )
    if not lost:
        return lost, None
    return lost, runtime.secrets.mask(f"The result of {counted(len(lost), 'finished unit')} is gone from {where}.")


def _without_receipts(bound: BoundJob, done: set[Unit]) -> tuple[set[Unit], str]:
    stop = _stop_signal(bound, bound.job.to.connection if bound.job.to else None)
    destinations = open_targets(bound, {unit.key for unit in done}, stop)
    if not all(destination.is_quick_to_read for destination in destinations):
        return set(), ""
    with _time_limit(stop):
        held = {one.unit for target in destinations for one in target.receipts() if is_own_receipt(bound, one)}
    return done - held, destinations[0].target if len(destinations) == 1 else "its destinations"


def _in_former_warehouse(bound: BoundJob, done: set[Unit]) -> tuple[set[Unit], str]:
    from tidebook.engines.identity import is_same_database

    runtime, job = bound.runtime, bound.job
    context = replace(runtime.connector_context(bound.scope), stop=_stop_signal(bound, job.connection))
    with _time_limit(context.stop):
        is_same = is_same_database(context, job.connection, warehouse_ids(runtime).get(job.name))
    return set() if is_same else done, "the warehouse, which was deleted or replaced"


def _stop_signal(bound: BoundJob, connection: str | None) -> StopSignal:
    """Share one signal among the jobs of a connection, so that a locked database is waited for only once."""
    return bound.runtime.resources.get(("status time limit", connection), StopSignal)


@contextmanager
def _time_limit(stop: StopSignal) -> Iterator[None]:
    stop.check()
    timer = threading.Timer(_TIME_LIMIT_SECONDS, stop.set, [Failure(f"It was busy for {_TIME_LIMIT_SECONDS} seconds.")])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def histories_without(histories: dict[Key, History], lost: Collection[Unit]) -> dict[Key, History]:
    """Return the histories as they would be if these units had never succeeded."""
    windows: dict[Key, list[Window]] = defaultdict(list)
    for unit in lost:
        windows[unit.key].append(unit.window)

    def reduced(history: History, gone: list[Window]) -> History:
        return history._replace(
            spans=[span._replace(window=rest) for span in history.spans for rest in gaps(span.window, gone)],
            records=[one for one in history.records if one.state != "done" or not overlaps_any(gone, one.window)],
        )

    return {key: reduced(old, merge_windows(windows[key])) if key in windows else old for key, old in histories.items()}
