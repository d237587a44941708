"""Runs that get their id before their process starts, and the schedules that start some of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tidebook.ledger.alerts import Outbox
from tidebook.ledger.database import Book, reads, writes
from tidebook.ledger.notes import Notes
from tidebook.ledger.runs import Runs, Status
from tidebook.times import DAY, Instant


class Launches(Book):
    """A reserved run is RUNNING under the process that reserved it, so it is seen to die like any other."""

    @writes
    def reserve(self, start: Callable[[], int]) -> int:
        run_id = start()
        self.db.rows("UPDATE runs SET reserved = 1 WHERE id = ?", run_id)
        return run_id

    @writes
    def hand_over(self, run_id: int, pid: int) -> None:
        self.db.rows("UPDATE runs SET pid = ? WHERE id = ? AND reserved = 1", pid, run_id)

    @writes
    def adopt(self, run_id: int, pid: int) -> bool:
        """False if the run has been given up for dead meanwhile."""
        sql = "UPDATE runs SET pid = ?, reserved = 0 WHERE id = ? AND status = 'RUNNING' RETURNING id"
        return bool(self.db.rows(sql, pid, run_id))

    @writes
    def fail_unless_adopted(self, run_id: int, message: str) -> None:
        if self.db.value("SELECT reserved FROM runs WHERE id = ?", run_id):
            Runs(self.db).end(run_id, Status.FAILED, message)


class Firing(NamedTuple):
    """Where a schedule stands."""

    rule: str
    """Its cron expression and zone."""
    through: Instant
    """Every tick up to this time has been dealt with."""
    run_id: int | None
    status: str | None
    unstarted: int | None


class Schedules(Book):
    @reads
    def last(self, environment: str, name: str) -> Firing | None:
        rows = self.db.rows(
            "SELECT s.rule, s.through, r.id, r.status, r.reserved FROM schedules s LEFT JOIN runs r ON r.id = s.run_id "
            "WHERE s.environment = ? AND s.name = ?",
            *(environment, name),
        )
        return Firing(*rows[0]) if rows else None

    @writes
    def advance(
        self,
        environment: str,
        name: str,
        seen: Firing | None,
        rule: str,
        to: Instant,
        reserve: Callable[[], int] | None,
    ) -> int | None:
        """Move past the ticks up to a time and reserve their one run, unless another server has just done so."""
        if self.last(environment, name) != seen:
            return None
        run_id = reserve() if reserve else None
        self.db.rows(
            "INSERT INTO schedules VALUES (?, ?, ?, ?, ?) ON CONFLICT (environment, name) "
            "DO UPDATE SET rule = excluded.rule, through = excluded.through, run_id = excluded.run_id",
            *(environment, name, rule, to, run_id or (seen and seen.run_id)),
        )
        return run_id

    @writes
    def tell_late(self, environment: str, job: str, as_of: Instant, channels: Sequence[str], alert: str) -> None:
        """Store the alert, unless one has been stored for this job within a day."""
        notes = Notes(self.db, f"late/{environment}")
        if (last := notes.get(job)) is None or int(last) <= as_of - DAY:
            notes.set(job, str(as_of))
            Outbox(self.db).post(job, channels, alert)
