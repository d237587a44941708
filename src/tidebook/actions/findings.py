"""Turning the findings of a check or a reconciliation into a status and a message."""

from collections.abc import Mapping, Sequence

from tidebook.errors import Failure
from tidebook.ledger.runs import Status
from tidebook.task import Outcome, Task

_MAX_SHOWN = 60


def finding_status(failed: object, warn: bool) -> Status:
    return Status.SUCCESS if not failed else Status.WARNING if warn else Status.FAILED


def display_value(task: Task, value: str | None) -> str:
    """A value for a message: shortened, and with secrets masked."""
    text = "null" if value is None else task.scope.secrets.mask(value)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}…"


def display_key(task: Task, key: Mapping[str, str | None]) -> str:
    return " ".join(f"{name}={display_value(task, value)}" for name, value in key.items())


def outcome_of(problems: Sequence[str], warn: bool, rows: int | None = None) -> Outcome:
    """End the action. Problems raise Failure, or become a warning if the job has `warn`."""
    if problems and not warn:
        raise Failure(" ".join(problems))
    return Outcome(rows=rows, warning=" ".join(problems) or None)


def with_context(error: Failure, what: str) -> Failure:
    """Put `what` before an error, and drop the database's excerpt of the query, which the user did not write."""
    cause = str(error).split("\nLINE ")[0].strip()
    return type(error)(f"{what} {cause}")
