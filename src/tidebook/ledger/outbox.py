"""The outbox of alerts: deciding which units are due one, and keeping each alert until it is delivered."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from tidebook.ledger.database import Repository, reads, writes
from tidebook.ledger.notes import Notes
from tidebook.ledger.units import OF_JOB, THE_UNIT
from tidebook.planning.units import Unit, Window, parse_key
from tidebook.times import DAY, SECOND, Instant

_MINUTE = 60 * SECOND
_PROBLEMS_KEPT = 7 * DAY

Alert: TypeAlias = dict[str, Any]
"""The fields that a webhook is sent."""
State: TypeAlias = Literal["waiting", "set aside", "sent"]


class UnitProblem(NamedTuple):
    """A unit that failed or ended with a warning."""

    unit: Unit
    failures: int
    attempt_id: int
    warning: str | None


class AlertEvents(NamedTuple):
    """The events that one alert about a job reports."""

    failed: Sequence[UnitProblem] = ()
    warned: Sequence[UnitProblem] = ()
    recovered: Sequence[Unit] = ()
    succeeded: Sequence[Unit] = ()
    questions: Sequence[str] = ()
    """The questions that have just opened. Each names the setting that answers it."""
    problem: str | None = None
    """Why the whole job could not run."""
    runs_again: bool = False
    """The job could not run before, and now it can."""
    still_failing: bool = False
    """A failure that was alerted has not recovered."""


class OutboxEntry(NamedTuple):
    """One alert for one channel."""

    id: int
    channel: str
    all_channels: list[str]
    """Every channel that the alert was queued for."""
    state: State
    problem: str | None
    problem_at: Instant | None
    """When it was sent or set aside. For a waiting entry, when the service first rejected it."""
    alert: Alert

    @property
    def kind(self) -> str:
        """The kind of channel, such as `email`."""
        return self.channel.partition("/")[0]


class Outbox(Repository):
    """The `outbox` table, and the marks on units that prevent repeated alerts."""

    @writes
    def enqueue(
        self,
        environment: str,
        job: str,
        *,
        run_id: int,
        as_of: Instant,
        after: int,
        problem: str | None,
        warnings: bool,
        questions: Mapping[str, str],
        channels: Collection[str],
        compose: Callable[[AlertEvents], Alert | None],
    ) -> None:
        """Find the job's events that are due an alert, mark them as alerted, and store what `compose` makes of them.

        This is one transaction, so a crash neither loses nor repeats an alert. A failed unit is due once it has failed
        `after` times. A `problem` is why the whole job could not run. Either is repeated at most daily.
        Each of the open `questions` is a warning once, until it closes and opens again.
        """
        as_of -= as_of % _MINUTE  # A daily cron job starts a little earlier on some days than on others.

        def mark_alerted(event: str | None, condition: str, *values: Any) -> list[UnitProblem]:
            rows = self.db.rows(
                "SELECT u.series_id, u.window_start, u.window_end, s.unit_key, u.failures, u.attempt_id, u.warning "
                f"FROM {OF_JOB} AND {condition} ORDER BY 2, 4",
                *(environment, job, *values),
            )
            for row in rows:
                update = f"UPDATE units SET alerted_at = ?, alerted_for = ? WHERE {THE_UNIT}"
                self.db.rows(update, as_of if event else None, event, *row[:3])
            return [
                UnitProblem(Unit(job, parse_key(key), Window(start, end)), *rest) for _, start, end, key, *rest in rows
            ]

        def mark_due(event: str, condition: str, *values: Any) -> list[UnitProblem]:
            is_due = "(u.alerted_at IS NULL OR u.alerted_for <> ? OR (u.alerted_at <= ? AND u.run_id = ?))"
            return mark_alerted(event, f"{condition} AND {is_due}", *values, event, as_of - DAY, run_id)

        is_failed = "u.state <> 'done' AND u.state = 'failed' AND u.failures >= ? AND u.attempt_id > 0"
        failed = mark_due("failed", is_failed, after)
        warned = mark_due("warning", "u.warning IS NOT NULL AND u.state = 'done'") if warnings else []
        recovered = mark_alerted(None, "u.alerted_at IS NOT NULL AND u.state = 'done' AND u.warning IS NULL")
        notes = Notes(self.db, f"alerted/{environment}")
        last = notes.get(job)
        is_repeat = problem and last and int(last) > as_of - DAY
        if (problem or last) and not is_repeat:
            notes.set(job, str(as_of) if problem else None)
        failing = f"SELECT 1 FROM {OF_JOB} AND u.alerted_at IS NOT NULL AND u.alerted_for = 'failed' LIMIT 1"
        events = AlertEvents(
            failed=failed,
            warned=warned,
            recovered=[one.unit for one in recovered],
            questions=self._mark_new_questions(environment, job, questions) if warnings else [],
            problem=None if is_repeat else problem,
            runs_again=bool(last and not problem),
            still_failing=bool(problem or self.db.rows(failing, environment, job)),
        )
        if alert := compose(events):
            self._insert(alert, channels, channels)

    def _mark_new_questions(self, environment: str, job: str, questions: Mapping[str, str]) -> list[str]:
        notes = Notes(self.db, f"asked/{environment}")
        if (asked := (notes.get(job) or "").split()) != sorted(questions):
            notes.set(job, " ".join(sorted(questions)) or None)
        return [text for setting, text in questions.items() if setting not in asked]

    @writes
    def enqueue_late(self, environment: str, job: str, as_of: Instant, channels: Collection[str], alert: Alert) -> None:
        """Store an alert that the job is late, unless one was stored within the last day."""
        notes = Notes(self.db, f"late/{environment}")
        if (last := notes.get(job)) is None or int(last) <= as_of - DAY:
            notes.set(job, str(as_of))
            self._insert(alert, channels, channels)

    @writes
    def redirect(self, entry: OutboxEntry, channels: Collection[str]) -> None:
        """Move an entry whose channel was removed to those of these channels that the alert was not queued for."""
        self.remove(entry)
        others = [one.channel for one in self.list_entries(entry.alert["environment"], 0) if one.alert == entry.alert]
        self._insert(entry.alert, [name for name in channels if name not in (*entry.all_channels, *others)], channels)

    def _insert(self, alert: Alert, channels: Collection[str], all_channels: Collection[str]) -> None:
        for channel in channels:
            row = {"job": alert["job"], "channel": channel, "all_channels": " ".join(all_channels)}
            self.db.insert("outbox", **row, alert=json.dumps(alert))

    @reads
    def list_entries(self, environment: str, now: Instant) -> list[OutboxEntry]:
        """The entries that are waiting or had a delivery problem in the week before `now`, oldest first."""
        rows = self.db.rows(
            f"SELECT {', '.join(OutboxEntry._fields)} FROM outbox "
            "WHERE state = 'waiting' OR problem_at > ? ORDER BY id",
            now - _PROBLEMS_KEPT,
        )
        found = (OutboxEntry._make((*row[:2], row[2].split(), *row[3:-1], json.loads(row[-1]))) for row in rows)
        return [entry for entry in found if entry.alert["environment"] == environment]

    def list_waiting(self, environment: str) -> list[OutboxEntry]:
        return [entry for entry in self.list_entries(environment, 0) if entry.state == "waiting"]

    @writes
    def record_problem(self, entry: OutboxEntry, state: State, problem: str, at: Instant | None) -> None:
        """Record a delivery problem, in which the caller has masked secrets, and delete week-old ones."""
        sql = "UPDATE outbox SET state = ?, problem = ?, problem_at = ? WHERE id = ?"
        self.db.rows(sql, state, problem, at, entry.id)
        if at:
            self.db.rows("DELETE FROM outbox WHERE state <> 'waiting' AND problem_at <= ?", at - _PROBLEMS_KEPT)

    @writes
    def remove(self, entry: OutboxEntry) -> None:
        self.db.rows("DELETE FROM outbox WHERE id = ?", entry.id)
