"""The state of each batch's business dates and stages."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tidebook.ledger.database import Repository, reads, writes
from tidebook.ledger.liveness import Liveness
from tidebook.ledger.runs import Runs, Status
from tidebook.planning.units import ALWAYS, Key, Window, key_text, parse_key
from tidebook.times import Instant


class BatchKey(NamedTuple):
    """Identifies one batch in one environment and context, with its own sequence of dates."""

    environment: str
    name: str
    context_key: Key

    def columns(self) -> tuple[str, str, str]:
        return self.environment, self.name, key_text(self.context_key)


class StageState(NamedTuple):
    """One stage of one business date."""

    id: int
    status: Status
    run_id: int | None
    message: str | None
    """Why it failed, or what it waits for."""
    as_of: Instant | None = None
    """The planning time of the run that last started it."""
    started_at: Instant | None = None


class BatchState(NamedTuple):
    """One business date of a batch, with its stages by name."""

    id: int
    window: Window
    status: Status
    stages: Mapping[str, StageState]

    @classmethod
    def unopened(cls, window: Window) -> "BatchState":
        """A date that is due, and is not in the ledger yet."""
        return cls(-1, window, Status.OPEN, {})

    def is_done(self, stage: str) -> bool:
        """Whether a stage succeeded. One that was added to the config after the date succeeded counts as done."""
        return self.stages[stage].status.ok if stage in self.stages else self.status.ok


class Gate(NamedTuple):
    """A condition that a stage must meet before it starts."""

    kind: str
    detail: str
    met: bool


_RUN_DIED = "Run {} died during this stage."
_OF_KEY = "b.environment = ? AND b.name = ? AND b.context_key = ?"


class Batches(Repository):
    """The `batches`, `stages` and `gates` tables."""

    def list_states(self, key: BatchKey, within: Window = ALWAYS) -> list[BatchState]:
        """The batch's dates that overlap a window, oldest first. A stage that a dead run abandoned is OPEN."""
        found: dict[int, tuple[Window, Status, dict[str, StageState]]] = {}
        liveness = Liveness(self.db)
        for batch_id, start, end, status, name, stage_id, stage_status, *rest in self.db.rows(
            "SELECT b.id, b.window_start, b.window_end, b.status, s.name, s.id, s.status, s.run_id, s.message, "
            f"s.as_of, s.started_at FROM batches b JOIN stages s ON s.batch_id = b.id WHERE {_OF_KEY} "
            "AND b.window_end > ? AND b.window_start < ? ORDER BY b.window_start, s.id",
            *(*key.columns(), *within),
        ):
            stages = found.setdefault(batch_id, (Window(start, end), Status(status), {}))[2]
            stage = stages[name] = StageState(stage_id, Status(stage_status), *rest)
            if liveness.is_abandoned(stage.status, stage.run_id):
                stages[name] = stage._replace(status=Status.OPEN, message=_RUN_DIED.format(stage.run_id))
                found[batch_id] = (Window(start, end), Status.OPEN, stages)
        return [BatchState(batch_id, *state) for batch_id, state in found.items()]

    @reads
    def list_keys(self, environment: str, name: str) -> list[BatchKey]:
        sql = "SELECT DISTINCT context_key FROM batches WHERE environment = ? AND name = ? ORDER BY 1"
        return [BatchKey(environment, name, parse_key(key)) for (key,) in self.db.rows(sql, environment, name)]

    @reads
    def list_stage_names(self, environment: str) -> dict[str, set[str]]:
        """The recorded stages of each batch."""
        found: dict[str, set[str]] = {}
        sql = "SELECT DISTINCT b.name, s.name FROM batches b JOIN stages s ON s.batch_id = b.id WHERE b.environment = ?"
        for batch, stage in self.db.rows(sql, environment):
            found.setdefault(batch, set()).add(stage)
        return found

    @writes
    def rename(self, environment: str, old: str, new: str) -> None:
        self.db.rows("UPDATE batches SET name = ? WHERE environment = ? AND name = ?", new, environment, old)

    @writes
    def open_dates(
        self,
        key: BatchKey,
        dates: Iterable[tuple[Window, str]],
        stages: Sequence[str],
        context: Mapping[str, str | None],
        *,
        again: bool = False,
    ) -> int:
        """Open the dates that overlap no recorded date, and return how many were opened.

        With `again`, dates that succeeded or were aborted are reopened too.
        """
        opened = 0
        for window, business_date in dates:
            existing = self.list_states(key, window)
            if not existing:
                batch_id = self.db.insert(
                    "batches",
                    **dict(zip(BatchKey._fields, key.columns(), strict=True)),
                    context=json.dumps(context),
                    window_start=window.start,
                    window_end=window.end,
                    business_date=business_date,
                    status=Status.OPEN,
                    opened_at=self.db.now,
                )
                self.sync_stages(batch_id, stages, Status.OPEN)
                opened += 1
            for state in existing if again else ():
                if state.status.ok or state.status == Status.ABORTED:
                    self.db.rows("UPDATE stages SET status = 'OPEN', message = NULL WHERE batch_id = ?", state.id)
                    self.db.rows("UPDATE batches SET status = 'OPEN' WHERE id = ?", state.id)
                    opened += 1
        return opened

    @writes
    def sync_stages(self, batch_id: int, stages: Sequence[str], status: Status) -> None:
        """Make a date's stages match the config: add new ones with this status, and delete unfinished old ones."""
        for name in stages:
            sql = "INSERT INTO stages (batch_id, name, status) VALUES (?, ?, ?) ON CONFLICT (batch_id, name) DO NOTHING"
            self.db.rows(sql, batch_id, name, status)
        self.db.rows(
            f"DELETE FROM stages WHERE batch_id = ? AND name NOT IN ({', '.join('?' * len(stages))}) "
            "AND status NOT IN ('SUCCESS', 'WARNING')",
            *(batch_id, *stages),
        )
        self._update_status(batch_id)

    @writes
    def abort(self, batch_ids: Iterable[int]) -> None:
        for batch_id in batch_ids:
            self.db.rows("UPDATE batches SET status = 'ABORTED' WHERE id = ?", batch_id)
            sql = "UPDATE stages SET status = 'ABORTED' WHERE batch_id = ? AND status NOT IN ('SUCCESS', 'WARNING')"
            self.db.rows(sql, batch_id)

    @writes
    def record_gates(self, stage_id: int, gates: Sequence[Gate]) -> None:
        """Store the latest evaluation of a stage's gates. The first unmet one becomes the stage's message."""
        self.db.rows("DELETE FROM gates WHERE stage_id = ?", stage_id)
        for kind, detail, met in gates:
            self.db.rows("INSERT INTO gates VALUES (?, ?, ?, ?, ?)", stage_id, kind, detail, int(met), self.db.now)
        if unmet := next((gate.detail for gate in gates if not gate.met), None):
            self.db.rows("UPDATE stages SET message = ? WHERE id = ? AND status = 'OPEN'", f"Waits {unmet}.", stage_id)

    @writes
    def start_stage(self, stage_id: int, run_id: int) -> bool:
        """Mark a stage as running. Returns False if its date has been aborted meanwhile."""
        Runs(self.db).check_running(run_id)
        batch_id = self.db.value(
            "UPDATE stages SET status = 'RUNNING', run_id = ?, started_at = ?, ended_at = NULL, message = NULL, "
            "as_of = (SELECT as_of FROM runs WHERE id = ?) "
            "WHERE id = ? AND (SELECT status FROM batches WHERE id = batch_id) <> 'ABORTED' RETURNING batch_id",
            *(run_id, self.db.now, run_id, stage_id),
        )
        self._update_status(batch_id)
        return batch_id is not None

    @writes
    def end_stage(self, stage_id: int, run_id: int, status: Status, message: str | None) -> None:
        batch_id = self.db.value(
            "UPDATE stages SET status = ?, message = ?, ended_at = ? "
            "WHERE id = ? AND run_id = ? AND status = 'RUNNING' RETURNING batch_id",
            *(status, message, self.db.now, stage_id, run_id),
        )
        self._update_status(batch_id)

    @writes
    def reopen_abandoned(self) -> None:
        """Reopen the stages that are still marked as running, though their run has ended."""
        for stage_id, run_id in self.db.rows(
            "SELECT s.id, r.id FROM stages s JOIN runs r ON r.id = s.run_id "
            "WHERE s.status = 'RUNNING' AND r.status <> 'RUNNING'"
        ):
            self.end_stage(stage_id, run_id, Status.OPEN, _RUN_DIED.format(run_id))

    def _update_status(self, batch_id: int | None) -> None:
        """Derive a date's status from those of its stages."""
        statuses = {status for (status,) in self.db.rows("SELECT status FROM stages WHERE batch_id = ?", batch_id)}
        order = (Status.RUNNING, Status.FAILED, Status.OPEN, Status.WARNING)
        status = next((status for status in order if status in statuses), Status.SUCCESS)
        self.db.rows("UPDATE batches SET status = ? WHERE id = ? AND status <> 'ABORTED'", status, batch_id)
