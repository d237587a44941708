"""What an alert says."""

import json
from collections import deque
from typing import Any

from tidebook.config.project import DEFAULT_ENVIRONMENT
from tidebook.ledger.alerts import News, Trouble
from tidebook.planning.units import Key, Unit, Window, join
from tidebook.runner.advice import redo_command, run_command
from tidebook.runner.binding import Binding
from tidebook.runner.logs import read_log

_UNITS_LISTED = 30
_LOG_LINES = 20


def compose(binding: Binding, run_id: int, news: News) -> str:
    failed = [_failure(binding, trouble) for trouble in news.failed[:_UNITS_LISTED]]
    recovered = [_named(binding, unit) for unit in news.recovered[:_UNITS_LISTED]]
    commands = _commands(binding, [trouble.unit for trouble in news.failed])
    log = _end_of_log(binding, news.failed[-1]) if news.failed else []
    sections = {
        "The job could not run:": [news.problem] if news.problem else [],
        "Failed:": [f"{one['unit']} (attempt {one['attempts']}): {one['message']}" for one in failed],
        "To try again:": commands or [run_command(binding, anywhere=True)] * bool(news.problem),
        "The end of the last log:": log,
        "Recovered:": recovered or [binding.job.name] * news.runs_again,
    }
    for title, units in (("Failed:", news.failed), ("Recovered:", news.recovered)):
        if len(units) > _UNITS_LISTED:
            sections[title] = [*sections[title], f"and {len(units) - _UNITS_LISTED:,} more"]
    body = "\n\n".join("\n  ".join((title, *lines)) for title, lines in sections.items() if lines)
    return alert_json(
        binding,
        _headline(binding, news),
        f"{body}\n\nRun {run_id} of the project in {binding.runtime.project.root}\n",
        status="failed" if news.failed or news.problem else "recovered",
        run_id=run_id,
        failed=failed,
        recovered=recovered,
        commands=commands,
        log=log,
    )


def alert_json(binding: Binding, headline: str, body: str, **fields: Any) -> str:
    environment = binding.runtime.environment
    where = "" if environment == DEFAULT_ENVIRONMENT else f" in {environment}"
    subject = " ".join(f"[tidebook] {binding.job.name}{where}: {headline}".split())
    return json.dumps({"job": binding.job.name, "environment": environment, "subject": subject, "body": body, **fields})


def _headline(binding: Binding, news: News) -> str:
    parts = ["cannot run"] * bool(news.problem) + ["recovered"] * (news.runs_again and not news.recovered)
    for units, verb in (([trouble.unit for trouble in news.failed], "failed"), (news.recovered, "recovered")):
        if units:
            which = units[0].describe(binding.zone) if len(units) == 1 else f"{len(units):,} units"
            parts.append(f"{which} {verb}")
    return ", ".join(parts)


def _named(binding: Binding, unit: Unit) -> str:
    return unit.describe(binding.zone) or unit.job


def _failure(binding: Binding, trouble: Trouble) -> dict[str, Any]:
    attempts = binding.runtime.ledger.reports.attempts(attempt_id=trouble.attempt_id)
    message = attempts[0].message if attempts else None
    return {"unit": _named(binding, trouble.unit), "attempts": trouble.failures, "message": message}


def _commands(binding: Binding, units: list[Unit]) -> list[str]:
    windows: dict[Key, list[Window]] = {}
    for unit in units:
        windows.setdefault(unit.key, []).append(unit.window)
    stretches = [(key, stretch) for key, some in windows.items() for stretch in join(some)]
    if len(stretches) > _UNITS_LISTED:
        return [run_command(binding, anywhere=True)]
    return list(dict.fromkeys(redo_command(binding, stretch, key, anywhere=True) for key, stretch in stretches))


def _end_of_log(binding: Binding, trouble: Trouble) -> list[str]:
    runtime = binding.runtime
    for attempt in runtime.ledger.reports.attempts(attempt_id=trouble.attempt_id):
        return [line.message[:500] for line in deque(read_log(runtime.project, attempt.run_id, attempt.id), _LOG_LINES)]
    return []
