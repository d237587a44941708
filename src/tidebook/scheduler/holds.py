"""The dates that a run of a batch has come to and could not do. They are accounted for, so they are not late."""

from collections.abc import Iterator
from typing import NamedTuple

from tidebook.config.project import Project
from tidebook.ledger.batches import BatchState
from tidebook.ledger.runs import Status
from tidebook.planning.units import Key, Window, merge_windows
from tidebook.runner.runtime import Runtime
from tidebook.times import Instant


class Hold(NamedTuple):
    dates: list[Window]
    context: Key
    failure: str | None
    """What they wait behind. None for dates that were aborted."""


class _FailedStage(NamedTuple):
    since: Instant
    description: str


def holds_of(runtime: Runtime, batch: str) -> Iterator[Hold]:
    """Only opened dates count, so that silence still shows if the runs stop after a failure."""
    batches, environment = runtime.ledger.batches, runtime.environment
    awaited = [
        failed
        for other in _awaited(runtime.project, batch)
        for key in batches.list_keys(environment, other)
        for failed in _failed_stages(runtime.project, other, batches.list_states(key))
    ]
    for key in batches.list_keys(environment, batch):
        states = batches.list_states(key)
        yield Hold(
            merge_windows(state.window for state in states if state.status == Status.ABORTED), key.context_key, None
        )
        if first := min([*_failed_stages(runtime.project, batch, states), *awaited], default=None):
            unfinished = (state for state in states if not state.status.ok and state.status != Status.ABORTED)
            if dates := merge_windows(state.window for state in unfinished if state.window.end > first.since):
                yield Hold(dates, key.context_key, first.description)


def _failed_stages(project: Project, batch: str, states: list[BatchState]) -> Iterator[_FailedStage]:
    zone = project.zone_of(project.batches[batch])
    for state in states:
        for name, stage in state.stages.items():
            if stage.status == Status.FAILED:
                description = f"Stage {name} of batch {batch} failed for {state.window.describe(zone)}."
                yield _FailedStage(state.window.start, description)


def _awaited(project: Project, batch: str) -> set[str]:
    """The other batches that it waits for, directly or not."""
    found, pending = {batch}, [batch]
    while pending:
        new = {one.batch for stage in project.batches[pending.pop()].stages for one in stage.wait_for} - found
        found |= new
        pending += new
    return found - {batch}
