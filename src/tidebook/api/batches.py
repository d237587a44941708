"""Batches: opening and closing dates by hand, and where each date stands."""

from datetime import tzinfo
from typing import NamedTuple

from tidebook.errors import UsageError
from tidebook.ledger.batches import BatchState
from tidebook.ledger.runs import Status
from tidebook.planning.timeline import timeline
from tidebook.planning.units import Key, Window
from tidebook.runner.advice import command
from tidebook.runner.batch import BatchNode
from tidebook.runner.batch_dates import MAX_DATES
from tidebook.runner.takeover import dead_runs


class BatchStatus(NamedTuple):
    name: str
    zone: tzinfo
    context: Key
    stages: list[str]
    dates: list[BatchState]
    """Oldest first. A date that is due and not yet opened has the id -1."""
    command: str


def open_dates(node: BatchNode, stretch: Window) -> int:
    """A date that has ended is opened again."""
    return node.dates.open(_dates(node, stretch), again=True)


def abort_dates(node: BatchNode, stretch: Window) -> int:
    """A date that was never opened is closed too, so that `run` will pass over it."""
    node.dates.open(_dates(node, stretch))
    unfinished = [state.id for state in node.dates.states(stretch) if not state.status.ok]
    if not unfinished:
        raise UsageError(
            f"Batch `{node.name}` has finished {stretch.describe(node.binding.zone)}: there is nothing to abort."
        )
    node.session.ledger.batches.abort(unfinished)
    return len(unfinished)


def _dates(node: BatchNode, stretch: Window) -> list[Window]:
    line = timeline(node.binding.job.window, node.session.project.timezone, max(node.session.as_of, stretch.end))
    if not (whole := line.widen(stretch)):
        raise UsageError(f"The `window` of batch `{node.name}` has no date in {stretch.describe(node.binding.zone)}.")
    if line.count(whole) > MAX_DATES:
        raise UsageError(f"That is over the limit of {MAX_DATES:,} dates.")
    return list(line.windows(whole))


def batch_statuses(node: BatchNode) -> list[BatchStatus]:
    """One for each context that the batch has been run in."""
    session, own = node.session, node.dates.line
    dead, statuses = dead_runs(session.ledger), []
    for line in session.ledger.batches.lines(session.environment, node.name) or [own]:
        states = [_as_it_is(state, set(dead)) for state in node.dates.states(line=line)]
        states += [BatchState(-1, window, Status.OPEN, {}) for window in node.dates.due(states)]
        run = command(session, "run", node.name, params=dict(line.context_key) if line != own else {})
        dates = sorted(states, key=lambda state: state.window)
        statuses.append(BatchStatus(node.name, node.binding.zone, line.context_key, node.batch.stage_names, dates, run))
    return statuses


def _as_it_is(state: BatchState, dead: set[int]) -> BatchState:
    """A stage whose runner has died is open, though the next run is the one to record that."""
    lost = {
        name: stage._replace(status=Status.OPEN, message=f"Run {stage.run_id} died during this stage.")
        for name, stage in state.stages.items()
        if stage.status == Status.RUNNING and stage.run_id in dead
    }
    return state._replace(status=Status.OPEN, stages={**state.stages, **lost}) if lost else state
