"""How a check or a reconciliation ends, and how it shows what it found."""

from collections.abc import Mapping, Sequence

from tidebook.errors import Failure
from tidebook.ledger.runs import Status
from tidebook.task import Outcome, Task

_LONGEST_SHOWN = 60


def verdict(failed: object, warn: bool) -> Status:
    return Status.SUCCESS if not failed else Status.WARNING if warn else Status.FAILED


def shown(task: Task, value: str | None) -> str:
    text = "null" if value is None else task.scope.secrets.mask(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"


def shown_key(task: Task, key: Mapping[str, str | None]) -> str:
    return " ".join(f"{name}={shown(task, value)}" for name, value in key.items())


def conclude(problems: Sequence[str], warn: bool, rows: int | None = None) -> Outcome:
    if problems and not warn:
        raise Failure(" ".join(problems))
    return Outcome(rows=rows, warning=" ".join(problems) or None)


def explained(error: Failure, what: str) -> Failure:
    """Without the database's excerpt of the query, which Tidebook wrote and the user would not know."""
    cause = str(error).split("\nLINE ")[0].strip()
    return type(error)(f"{what} {cause}")
