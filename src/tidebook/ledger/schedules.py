"""Where each schedule stands."""

from collections.abc import Callable
from typing import NamedTuple

from tidebook.ledger.database import Repository, reads, writes
from tidebook.times import Instant


class ScheduleRecord(NamedTuple):
    """Where a schedule stands."""

    rule: str
    """Its cron expression and zone."""
    through: Instant
    """Every tick up to this time has been dealt with."""
    run_id: int | None
    status: str | None
    unstarted: int | None


class Schedules(Repository):
    @reads
    def get(self, environment: str, name: str) -> ScheduleRecord | None:
        rows = self.db.rows(
            "SELECT s.rule, s.through, r.id, r.status, r.reserved FROM schedules s LEFT JOIN runs r ON r.id = s.run_id "
            "WHERE s.environment = ? AND s.name = ?",
            *(environment, name),
        )
        return ScheduleRecord(*rows[0]) if rows else None

    @writes
    def advance(
        self,
        environment: str,
        name: str,
        seen: ScheduleRecord | None,
        rule: str,
        to: Instant,
        reserve: Callable[[], int] | None,
    ) -> int | None:
        """Move past the ticks up to a time and reserve their one run, unless another server has just done so."""
        if self.get(environment, name) != seen:
            return None
        run_id = reserve() if reserve else None
        self.db.rows(
            "INSERT INTO schedules VALUES (?, ?, ?, ?, ?) ON CONFLICT (environment, name) "
            "DO UPDATE SET rule = excluded.rule, through = excluded.through, run_id = excluded.run_id",
            *(environment, name, rule, to, run_id or (seen and seen.run_id)),
        )
        return run_id
