"""Attempts: claiming a unit so that no other runner does it, and giving it back."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from tidebook.errors import Stopped
from tidebook.ledger.database import Repository, reads, writes
from tidebook.ledger.notes import unit_owner
from tidebook.ledger.runs import ASKED_TO_STOP, TAKEN_OVER, Runs, Status
from tidebook.ledger.units import OF_JOB, THE_UNIT, Success, UnitRow, Units, context_text, last_alert
from tidebook.planning.plan import Reason
from tidebook.planning.units import Unit, Window, parse_key
from tidebook.times import Instant

_STILL_CLAIMED = "id = ? AND status = 'RUNNING' AND (SELECT r.status FROM runs r WHERE r.id = run_id) = 'RUNNING'"


class ClaimRequest(NamedTuple):
    """A request to do a unit."""

    run_id: int
    step_id: int
    environment: str
    unit: Unit
    reason: Reason
    since: Instant
    """If the unit has been done with the same basis after this time, the request is already met."""
    basis: str
    token: str
    module: str
    business_date: str
    batch_id: int
    stage_id: int
    context: Mapping[str, str | None]

    @property
    def lane(self) -> str:
        """Units of different jobs or keys share no row of the ledger."""
        return repr((self.environment, self.unit.job, self.unit.key))


class Claim(NamedTuple):
    attempt_id: int
    series_id: int
    window: Window
    number: int
    """1 for the first attempt since the unit's last success."""
    began_at: Instant
    last_success: str | None


class Held(NamedTuple):
    """Another attempt has the unit."""

    run_id: int


class Abandoned(NamedTuple):
    """An attempt whose run has ended without it."""

    claim: Claim
    run_id: int
    token: str
    machine: str


class Claims(Repository):
    def claim(self, ticket: ClaimRequest, params: Mapping[str, object]) -> Claim | Held | None:
        """None if there is nothing left to do. `params` are recorded with the attempt."""
        return self.db.transact(lambda: self._claim(ticket, params), write=True, lane=ticket.lane)

    def _claim(self, ticket: ClaimRequest, params: Mapping[str, object]) -> Claim | Held | None:
        if Runs(self.db).check_running(ticket.run_id):
            raise Stopped(ASKED_TO_STOP)
        units, window = Units(self.db), ticket.unit.window
        series_id = units.series_id(ticket.environment, ticket.unit, ticket.context)
        neighbours = units.neighbours(series_id, window)
        for neighbour in neighbours:
            if neighbour.state == "running":
                return Held(neighbour.run_id or 0)
        if any(_meets(neighbour, ticket) for neighbour in neighbours):
            return None
        # Failures carry over from a window with other edges, since each try at `every: none` ends later than the last.
        failures = max((neighbour.failures for neighbour in neighbours), default=0)
        for neighbour in neighbours:
            if not neighbour.token:
                self.db.rows(f"DELETE FROM units WHERE {THE_UNIT}", series_id, *neighbour.window)
        recorded = ("run_id", "step_id", "token", "module", "reason", "business_date", "batch_id", "stage_id")
        attempt_id = self.db.insert(
            "attempts",
            **{name: getattr(ticket, name) for name in recorded},
            series_id=series_id,
            window_start=window.start,
            window_end=window.end,
            number=failures + 1,
            params=json.dumps(params),
            context=context_text(ticket.unit, ticket.context),
            status=Status.RUNNING,
            started_at=self.db.now,
        )
        self.db.send(
            "INSERT INTO units (series_id, window_start, window_end, state, run_id, attempt_id, failures, alerted_at, "
            "alerted_for) VALUES (?, ?, ?, 'running', ?, ?, ?, ?, ?) ON CONFLICT (series_id, window_start, window_end) "
            "DO UPDATE SET state = 'running', run_id = excluded.run_id, attempt_id = excluded.attempt_id",
            *(series_id, *window, ticket.run_id, attempt_id, failures, *last_alert(neighbours)),
        )
        units.reopen(series_id, window)
        last_success = next((neighbour.token for neighbour in neighbours if neighbour.window == window), None)
        return Claim(attempt_id, series_id, window, failures + 1, self.db.now, last_success)

    def confirm(self, claim: Claim) -> None:
        if not self.db.rows(f"SELECT 1 FROM attempts WHERE {_STILL_CLAIMED}", claim.attempt_id):
            raise Stopped(TAKEN_OVER)

    def complete(
        self, claim: Claim, ticket: ClaimRequest, success: Success, rejected: int, warning: str | None
    ) -> None:
        def record() -> None:
            status = Status.WARNING if warning else Status.SUCCESS
            if not self.db.rows(
                "UPDATE attempts SET status = ?, message = ?, ended_at = ?, row_count = ?, rejected = ? "
                f"WHERE {_STILL_CLAIMED} RETURNING id",
                *(status, warning, self.db.now, success.row_count, rejected, claim.attempt_id),
            ):
                raise Stopped(TAKEN_OVER)
            by = {"run_id": ticket.run_id, "attempt_id": claim.attempt_id}
            Units(self.db).succeed(claim.series_id, claim.window, success, **by, warning=warning)
            self.db.send("DELETE FROM notes WHERE owner = ?", unit_owner(ticket.environment, ticket.unit))

        self.db.transact(record, write=True, lane=ticket.lane)

    @reads
    def list_done_since(self, environment: str, job: str, basis: str, since: Instant) -> set[Unit]:
        """The units that were begun and done after a time, which meets any ticket from before it."""
        rows = self.db.rows(
            f"SELECT s.unit_key, u.window_start, u.window_end FROM {OF_JOB} "
            "AND u.done_at > ? AND u.began_at > ? AND u.basis = ? AND u.state = 'done'",
            *(environment, job, since, since, basis),
        )
        return {Unit(job, parse_key(key), Window(start, end)) for key, start, end in rows}

    @writes
    def release(self, claim: Claim, status: Status, message: str, *, counts: bool) -> None:
        """Give a unit back undone. If this does not count as a failure, a unit that was new is new again."""
        if not self.db.rows(
            "UPDATE attempts SET status = ?, message = ?, ended_at = ?, rejected = 0 "
            "WHERE id = ? AND status = 'RUNNING' RETURNING id",
            *(status, message, self.db.now, claim.attempt_id),
        ):
            return
        unit = (claim.series_id, *claim.window)
        self.db.send(f"UPDATE units SET state = 'failed', failures = failures + ? WHERE {THE_UNIT}", int(counts), *unit)
        self.db.send(f"DELETE FROM units WHERE {THE_UNIT} AND failures = 0 AND token IS NULL", *unit)

    @reads
    def list_abandoned(self) -> list[Abandoned]:
        rows = self.db.rows(
            "SELECT a.id, a.series_id, a.window_start, a.window_end, a.number, a.started_at, r.id, a.token, r.machine "
            "FROM attempts a JOIN runs r ON r.id = a.run_id WHERE a.status = 'RUNNING' AND r.status <> 'RUNNING'"
        )
        return [
            Abandoned(Claim(attempt_id, series_id, Window(start, end), number, began_at, None), *rest)
            for attempt_id, series_id, start, end, number, began_at, *rest in rows
        ]


def _meets(neighbour: UnitRow, ticket: ClaimRequest) -> bool:
    if (neighbour.done_at or 0) <= ticket.since or neighbour.basis != ticket.basis:
        return False
    # An attempt that was already under way may have read the data before the change that this ticket is for.
    needs_fresh_start = ticket.reason in (Reason.ASKED, Reason.STALE) and ticket.unit.window.contains(neighbour.window)
    return not needs_fresh_start or (neighbour.began_at or 0) > ticket.since
