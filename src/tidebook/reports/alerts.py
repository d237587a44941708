"""The alerts that have not reached their readers whole."""

from typing import NamedTuple

from tidebook.ledger.outbox import State
from tidebook.runner.runtime import Runtime


class AlertProblem(NamedTuple):
    job: str
    subject: str
    channel: str
    """`email`, `webhook` or `notify`."""
    state: State
    problem: str | None
    """None if the alert has not been tried yet."""


def alert_problems(runtime: Runtime) -> list[AlertProblem]:
    """Newest first."""
    return [
        AlertProblem(queued.alert["job"], queued.alert["subject"], queued.kind, queued.state, queued.problem)
        for queued in reversed(runtime.ledger.outbox.list_entries(runtime.environment, runtime.now))
    ]
