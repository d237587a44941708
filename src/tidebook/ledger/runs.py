"""Runs, their heartbeats, and the steps within them."""

import json
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

from tidebook.errors import Stopped
from tidebook.ledger.database import Repository, reads, writes
from tidebook.times import Instant

TAKEN_OVER = "This run was silent for longer than its lease, and another runner took its units over."
ASKED_TO_STOP = "The run was asked to stop."


class Status(StrEnum):
    OPEN = "OPEN"
    RUNNING = "RUNNING"
    SUCCESS = "SUCCESS"
    WARNING = "WARNING"
    FAILED = "FAILED"
    ABORTED = "ABORTED"

    @property
    def ok(self) -> bool:
        return self in (Status.SUCCESS, Status.WARNING)


class Holder(NamedTuple):
    """The process behind a run that has not ended, or behind a lock."""

    id: int
    machine: str
    pid: int
    expired: bool


class Step(NamedTuple):
    """One job, group, stage or batch within a run."""

    kind: Literal["job", "group", "stage", "batch"]
    name: str
    environment: str
    signature: str
    """Equal for steps that do the same thing: name, date and parameters."""
    parent_id: int | None = None
    business_date: str | None = None
    context: Mapping[str, str | None] = {}
    exclusive: bool = False
    """No other run may be at a step of this name and lane meanwhile."""
    lane: str = ""


class Runs(Repository):
    @writes
    def start(
        self,
        command: str,
        names: Sequence[str],
        environment: str,
        *,
        as_of: Instant,
        machine: str,
        pid: int,
        lease: int,
        request: str | None,
    ) -> int:
        return self.db.insert(
            "runs",
            command=command,
            names=" ".join(names),
            environment=environment,
            status=Status.RUNNING,
            as_of=as_of,
            started_at=self.db.now,
            expires_at=self.db.now + lease,
            machine=machine,
            pid=pid,
            request=request,
        )

    @writes
    def renew_lease(self, run_id: int, lease: int) -> None:
        self.db.rows("UPDATE runs SET expires_at = ? WHERE id = ?", self.db.now + lease, run_id)

    def check_running(self, run_id: int) -> str | None:
        """Raises Stopped if the run was given up for dead. Returns how it was asked to stop, if it was."""
        rows = self.db.rows("SELECT stop FROM runs WHERE id = ? AND status = 'RUNNING'", run_id)
        if not rows:
            raise Stopped(TAKEN_OVER)
        stop: str | None = rows[0][0]
        return stop

    @writes
    def request_stop(self, run_id: int, how: Literal["gently", "by force"]) -> bool:
        return bool(
            self.db.rows("UPDATE runs SET stop = ? WHERE id = ? AND status = 'RUNNING' RETURNING id", how, run_id)
        )

    @writes
    def end(self, run_id: int, status: Status, message: str | None) -> None:
        sql = "UPDATE runs SET status = ?, message = ?, ended_at = ? WHERE id = ? AND status = 'RUNNING'"
        self.db.rows(sql, status, message, self.db.now, run_id)
        sql = "UPDATE steps SET status = 'ABORTED', ended_at = ? WHERE run_id = ? AND status = 'RUNNING'"
        self.db.rows(sql, self.db.now, run_id)

    @reads
    def runners(self) -> list[Holder]:
        sql = "SELECT id, machine, pid, expires_at < ? FROM runs WHERE status = 'RUNNING'"
        return [Holder(*row) for row in self.db.rows(sql, self.db.now)]

    @writes
    def start_step(self, run_id: int, step: Step) -> int | None:
        """None while an exclusive step of another run, or any if this one is exclusive, is at the same job."""
        self.check_running(run_id)
        if self.db.rows(
            "SELECT 1 FROM steps WHERE status = 'RUNNING' AND name = ? AND kind = ? AND environment = ? "
            "AND lane = ? AND run_id <> ? AND exclusive + ? > 0",
            *(step.name, step.kind, step.environment, step.lane, run_id, int(step.exclusive)),
        ):
            return None
        columns = {**step._asdict(), "context": json.dumps(step.context), "exclusive": int(step.exclusive)}
        return self.db.insert("steps", run_id=run_id, status=Status.RUNNING, started_at=self.db.now, **columns)

    @writes
    def end_step(self, step_id: int, status: Status, message: str | None) -> None:
        sql = "UPDATE steps SET status = ?, message = ?, ended_at = ? WHERE id = ? AND status = 'RUNNING'"
        self.db.rows(sql, status, message, self.db.now, step_id)

    @reads
    def find_unfinished_since(self, signature: str, run_id: int, *, failures_too: bool) -> Instant | None:
        """When the unbroken row of earlier tries at this step began: those whose run was cut short, or failed too."""
        since = None
        for started_at, status in self.db.rows(
            "SELECT s.started_at, r.status FROM steps s JOIN runs r ON r.id = s.run_id "
            "WHERE s.signature = ? AND s.run_id <> ? ORDER BY s.id DESC LIMIT 1000",
            *(signature, run_id),
        ):
            if status not in (("ABORTED", "FAILED", "WARNING") if failures_too else ("ABORTED",)):
                break
            since = started_at
        return since

    @writes
    def reserve(self, start: Callable[[], int]) -> int:
        run_id = start()
        self.db.rows("UPDATE runs SET reserved = 1 WHERE id = ?", run_id)
        return run_id

    @writes
    def assign_process(self, run_id: int, pid: int) -> None:
        self.db.rows("UPDATE runs SET pid = ? WHERE id = ? AND reserved = 1", pid, run_id)

    @writes
    def adopt(self, run_id: int, pid: int) -> bool:
        """False if the run has been given up for dead meanwhile."""
        sql = "UPDATE runs SET pid = ?, reserved = 0 WHERE id = ? AND status = 'RUNNING' RETURNING id"
        return bool(self.db.rows(sql, pid, run_id))

    @writes
    def fail_unless_adopted(self, run_id: int, message: str) -> None:
        if self.db.value("SELECT reserved FROM runs WHERE id = ?", run_id):
            self.end(run_id, Status.FAILED, message)
