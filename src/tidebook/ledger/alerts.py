"""Which units are due an alert, and the alerts that are still to be sent."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tidebook.ledger.database import Book, reads, writes
from tidebook.ledger.notes import Notes
from tidebook.ledger.units import OF_JOB, THE_UNIT
from tidebook.planning.units import Unit, Window, parse_key
from tidebook.times import DAY, SECOND, Instant

_MINUTE = 60 * SECOND


class Trouble(NamedTuple):
    unit: Unit
    failures: int
    attempt_id: int


class News(NamedTuple):
    failed: list[Trouble]
    recovered: list[Unit]
    problem: str | None
    """Why the whole job could not run."""
    runs_again: bool
    """It could not, and now it can."""


class Waiting(NamedTuple):
    id: int
    job: str
    channel: str
    alert: str


class Outbox(Book):
    @writes
    def queue(
        self,
        environment: str,
        job: str,
        *,
        run_id: int,
        as_of: Instant,
        after: int,
        problem: str | None,
        channels: Sequence[str],
        compose: Callable[[News], str],
    ) -> None:
        """Mark what is news as told and store the alert, in one step, so that a crash loses neither."""
        as_of -= as_of % _MINUTE  # a daily cron job starts a little earlier on some days than on others
        columns = "SELECT u.series_id, u.window_start, u.window_end, s.unit_key, u.failures, u.attempt_id FROM"
        failed = self.db.rows(
            f"{columns} {OF_JOB} AND u.state <> 'done' AND u.state = 'failed' AND u.failures >= ? AND u.attempt_id > 0 "
            "AND (u.alerted_at IS NULL OR (u.alerted_at <= ? AND u.run_id = ?)) ORDER BY 2, 4",
            *(environment, job, after, as_of - DAY, run_id),
        )
        recovered = self.db.rows(
            f"{columns} {OF_JOB} AND u.alerted_at IS NOT NULL AND u.state = 'done' ORDER BY 2, 4", environment, job
        )
        for rows, alerted_at in ((failed, as_of), (recovered, None)):
            for row in rows:
                self.db.rows(f"UPDATE units SET alerted_at = ? WHERE {THE_UNIT}", alerted_at, *row[:3])
        notes = Notes(self.db, f"alerted/{environment}")
        last = notes.get(job)
        if problem and last and int(last) > as_of - DAY:
            problem, last = None, None
        elif problem or last:
            notes.set(job, str(as_of) if problem else None)
        news = News(
            [Trouble(Unit(job, parse_key(key), Window(start, end)), *rest) for _, start, end, key, *rest in failed],
            [Unit(job, parse_key(key), Window(start, end)) for _, start, end, key, *_ in recovered],
            problem,
            runs_again=bool(last and not problem),
        )
        if any(news):
            self._post(job, channels, compose(news))

    @writes
    def queue_late(self, environment: str, job: str, as_of: Instant, channels: Sequence[str], alert: str) -> None:
        """Store the alert, unless one has been stored for this job within a day."""
        notes = Notes(self.db, f"late/{environment}")
        if (last := notes.get(job)) is None or int(last) <= as_of - DAY:
            notes.set(job, str(as_of))
            self._post(job, channels, alert)

    def _post(self, job: str, channels: Sequence[str], alert: str) -> None:
        for channel in channels:
            self.db.insert("outbox", job=job, channel=channel, alert=alert)

    @reads
    def waiting(self) -> list[Waiting]:
        return [Waiting(*row) for row in self.db.rows("SELECT id, job, channel, alert FROM outbox ORDER BY id")]

    @writes
    def sent(self, alert_id: int) -> None:
        self.db.rows("DELETE FROM outbox WHERE id = ?", alert_id)
