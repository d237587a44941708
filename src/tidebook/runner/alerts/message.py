"""What an alert says."""

from collections import deque
from typing import Any

from tidebook.config.project import DEFAULT_ENVIRONMENT
from tidebook.ledger.outbox import Alert, AlertEvents, UnitProblem
from tidebook.planning.units import Key, Unit, Window, merge_windows
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.logs import read_log
from tidebook.runner.suggested_commands import redo_command, run_command
from tidebook.wording import brief

_UNITS_LISTED = 30
_LOG_LINES = 20
_LONGEST_SUBJECT = 200


def compose(bound: BoundJob, run_id: int, news: AlertEvents) -> Alert:
    failed = [_failure(bound, trouble) for trouble in news.failed[:_UNITS_LISTED]]
    warnings = [{"unit": _named(bound, one.unit), "message": one.warning} for one in news.warned[:_UNITS_LISTED]]
    recovered = [_named(bound, unit) for unit in news.recovered[:_UNITS_LISTED]]
    succeeded = [_named(bound, unit) for unit in news.succeeded[:_UNITS_LISTED]]
    commands = _commands(bound, [trouble.unit for trouble in news.failed])
    log = _end_of_log(bound, news.failed[-1]) if news.failed else []
    failures = [f"{one['unit']} (attempt {one['attempts']}): {one['message']}" for one in failed]
    sections = {
        "The job could not run:": [news.problem] if news.problem else [],
        "Failed:": _and_more(failures, len(news.failed)),
        "To try again:": commands or [run_command(bound, anywhere=True)] * bool(news.problem),
        "The end of the last log:": log,
        "Warnings:": _and_more([f"{one['unit']}: {one['message']}" for one in warnings], len(news.warned)),
        "Recovered:": _and_more(recovered, len(news.recovered)) or [bound.job.name] * news.runs_again,
        "Succeeded:": _and_more(succeeded, len(news.succeeded)),
    }
    body = "\n\n".join("\n  ".join((title, *lines)) for title, lines in sections.items() if lines)
    worst_first = {
        "failed": news.failed or news.problem,
        "warning": news.warned,
        "recovered": news.recovered or news.runs_again,
        "success": news.succeeded,
    }
    return new_alert(
        bound,
        _headline(bound, news),
        f"{body}\n\nRun {run_id} of the project in {bound.runtime.project.root}\n",
        status=next(status for status, present in worst_first.items() if present),
        still_failing=news.still_failing,
        run_id=run_id,
        failed=failed,
        warnings=warnings,
        recovered=recovered,
        succeeded=succeeded,
        commands=commands,
        log=log,
    )


def new_alert(bound: BoundJob, headline: str, body: str, **fields: Any) -> Alert:
    environment = bound.runtime.environment
    where = "" if environment == DEFAULT_ENVIRONMENT else f" in {environment}"
    subject = " ".join(f"[tidebook] {bound.job.name}{where}: {headline}".split())
    return {"job": bound.job.name, "environment": environment, "subject": subject, "body": body, **fields}


def shortened(alert: Alert, length: int) -> Alert:
    """The alert with empty lists, and a body of at most this length. The last line, which names the run, stays."""
    body, length = alert["body"], max(length, 80)
    if len(body) > length:
        ending = f"…\n{brief(body.splitlines()[-1].strip(), length // 2)}\n"
        body = body[: length - len(ending)] + ending
    lists: Alert = {name: [] for name, value in alert.items() if isinstance(value, list)}
    return {**alert, **lists, "subject": brief(alert["subject"], _LONGEST_SUBJECT), "body": body}


def incident_key(alert: Alert) -> str:
    """For services that track incidents. An open one for a warning must not absorb a failure."""
    kind = alert["status"] if alert["status"] in ("warning", "late") else "failed"
    return f"tidebook/{alert['environment']}/{alert['job']}/{kind}"


def resolves_incident(alert: Alert) -> bool:
    return alert["status"] in ("recovered", "success") and not alert.get("still_failing")


def _and_more(listed: list[str], total: int) -> list[str]:
    return [*listed, f"and {total - len(listed):,} more"] if total > len(listed) else listed


def _headline(bound: BoundJob, news: AlertEvents) -> str:
    parts = ["cannot run"] * bool(news.problem) + ["recovered"] * (news.runs_again and not news.recovered)
    outcomes = {
        "failed": [trouble.unit for trouble in news.failed],
        "ended with a warning": [trouble.unit for trouble in news.warned],
        "recovered": news.recovered,
        "succeeded": () if {*news.succeeded} == {*news.recovered} else news.succeeded,
    }
    for verb, units in outcomes.items():
        if units:
            which = units[0].describe(bound.zone) if len(units) == 1 else f"{len(units):,} units"
            parts.append(f"{which} {verb}")
    return ", ".join(parts)


def _named(bound: BoundJob, unit: Unit) -> str:
    return unit.describe(bound.zone) or unit.job


def _failure(bound: BoundJob, trouble: UnitProblem) -> dict[str, Any]:
    attempts = bound.runtime.ledger.reports.list_attempts(attempt_id=trouble.attempt_id)
    message = attempts[0].message if attempts else None
    return {"unit": _named(bound, trouble.unit), "attempts": trouble.failures, "message": message}


def _commands(bound: BoundJob, units: list[Unit]) -> list[str]:
    windows: dict[Key, list[Window]] = {}
    for unit in units:
        windows.setdefault(unit.key, []).append(unit.window)
    stretches = [(key, stretch) for key, some in windows.items() for stretch in merge_windows(some)]
    if len(stretches) > _UNITS_LISTED:
        return [run_command(bound, anywhere=True)]
    return list(dict.fromkeys(redo_command(bound, stretch, key, anywhere=True) for key, stretch in stretches))


def _end_of_log(bound: BoundJob, trouble: UnitProblem) -> list[str]:
    runtime = bound.runtime
    for attempt in runtime.ledger.reports.list_attempts(attempt_id=trouble.attempt_id):
        return [line.message[:500] for line in deque(read_log(runtime.project, attempt.run_id, attempt.id), _LOG_LINES)]
    return []
