"""Where each date of a batch stands."""

from datetime import tzinfo
from typing import NamedTuple

from tidebook.ledger.batches import BatchState
from tidebook.ledger.runs import Status
from tidebook.planning.units import Key
from tidebook.runner.flows.batch import BatchNode
from tidebook.runner.suggested_commands import command
from tidebook.runner.takeover import dead_runs


class BatchStatus(NamedTuple):
    name: str
    zone: tzinfo
    context: Key
    stages: list[str]
    dates: list[BatchState]
    """Oldest first. A date that is due and not yet opened has the id -1."""
    command: str


def batch_statuses(node: BatchNode) -> list[BatchStatus]:
    """One for each context that the batch has been run in."""
    runtime, own = node.runtime, node.dates.key
    dead, statuses = dead_runs(runtime.ledger), []
    for key in runtime.ledger.batches.list_keys(runtime.environment, node.name) or [own]:
        states = [_as_it_is(state, set(dead)) for state in node.dates.states(key=key)]
        states += map(BatchState.unopened, node.dates.due(states))
        run = command(runtime, "run", node.name, params=dict(key.context_key) if key != own else {})
        dates = sorted(states, key=lambda state: state.window)
        statuses.append(BatchStatus(node.name, node.bound.zone, key.context_key, node.batch.stage_names, dates, run))
    return statuses


def _as_it_is(state: BatchState, dead: set[int]) -> BatchState:
    """A stage whose runner has died is open, though the next run is the one to record that."""
    lost = {
        name: stage._replace(status=Status.OPEN, message=f"Run {stage.run_id} died during this stage.")
        for name, stage in state.stages.items()
        if stage.status == Status.RUNNING and stage.run_id in dead
    }
    return state._replace(status=Status.OPEN, stages={**state.stages, **lost}) if lost else state
