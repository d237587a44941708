"""What has happened, for people to read."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tidebook.ledger.conditions import all_of, among
from tidebook.ledger.database import Repository, reads
from tidebook.ledger.runs import Status
from tidebook.ledger.units import OF_JOB
from tidebook.planning.units import Unit, Window, parse_key
from tidebook.times import Instant


class RunReport(NamedTuple):
    id: int
    command: str
    names: str
    environment: str
    status: Status
    started_at: Instant
    ended_at: Instant | None
    message: str | None


class AttemptReport(NamedTuple):
    id: int
    run_id: int
    environment: str
    number: int
    module: str
    reason: str
    business_date: str
    batch_id: int
    stage_id: int
    started_at: Instant
    ended_at: Instant | None
    message: str | None
    row_count: int | None
    rejected: int | None
    status: Status
    unit: Unit
    params: Mapping[str, Any]


class Totals(NamedTuple):
    rows: int | None
    last_success: Instant | None
    succeeded: int


NEWEST = 2**62
"""As `before`: from the latest on."""

_RECENT_PAGES = 40


class AttemptFilter(NamedTuple):
    environment: str
    jobs: Sequence[str] | None = None
    key: str | None = None
    status: str | None = None
    first_date: str | None = None
    last_date: str | None = None
    batch: str | None = None
    """A batch's name, or a `batch_id`."""
    context: Mapping[str, str] = {}


class StepReport(NamedTuple):
    id: int
    run_id: int
    parent_id: int | None
    kind: str
    name: str
    business_date: str | None
    status: str
    started_at: Instant
    ended_at: Instant | None
    message: str | None


class RunRequest(NamedTuple):
    """How a run was called for."""

    as_of: Instant
    request: str | None
    stop: str | None


class TrendPoint(NamedTuple):
    at: Instant
    rows: int | None
    micros: int | None


class Reports(Repository):
    def get_run(self, run_id: int | None) -> RunReport | None:
        """With no id, the latest."""
        return next(iter(self._runs(("id = ?", run_id), limit=1)), None)

    def list_runs(
        self, environment: str, name: str | None, status: str | None, before: int, limit: int
    ) -> list[RunReport]:
        """Newest first."""
        return self._runs(
            ("environment = ?", environment),
            ("id < ?", before),
            ("status = ?", status),
            ("(names = ? OR id IN (SELECT run_id FROM steps WHERE name = ?))", name, name),
            limit=limit,
        )

    def _runs(self, *conditions: tuple[Any, ...], limit: int) -> list[RunReport]:
        where, values = all_of(*conditions)
        sql = f"SELECT {', '.join(RunReport._fields)} FROM runs WHERE {where} ORDER BY id DESC LIMIT ?"
        reports = (RunReport(*row) for row in self.db.rows(sql, *values, limit))
        return [report._replace(status=Status(report.status)) for report in reports]

    @reads
    def list_attempts(
        self,
        *,
        attempt_id: int | None = None,
        ids: Sequence[int] | None = None,
        run_id: int | None = None,
    ) -> list[AttemptReport]:
        """Newest first."""
        where, values = all_of(("a.id = ?", attempt_id), ("a.run_id = ?", run_id), among("a.id", ids))
        plain = (f"{'s' if name == 'environment' else 'a'}.{name}" for name in AttemptReport._fields[:-3])
        rows = self.db.rows(
            f"SELECT {', '.join(plain)}, a.status, s.job, s.unit_key, a.window_start, a.window_end, a.params "
            f"FROM attempts a JOIN series s ON s.id = a.series_id WHERE {where} ORDER BY a.id DESC",
            *values,
        )
        return [
            AttemptReport._make(
                (*rest, Status(status), Unit(job, parse_key(key), Window(start, end)), json.loads(params))
            )
            for *rest, status, job, key, start, end, params in rows
        ]

    @reads
    def get_totals(self, environment: str, job: str) -> Totals:
        sql = (
            "SELECT CAST(sum(row_count) AS BIGINT), max((SELECT max(done_at) FROM units WHERE series_id = series.id)), "
            "CAST(coalesce(sum(succeeded), 0) AS BIGINT) FROM series WHERE environment = ? AND job = ?"
        )
        return Totals(*self.db.rows(sql, environment, job)[0])

    @reads
    def list_warnings(self, environment: str, job: str) -> list[tuple[Unit, str]]:
        """The units whose last attempt ended with a warning, oldest first."""
        rows = self.db.rows(
            f"SELECT s.unit_key, u.window_start, u.window_end, u.warning FROM {OF_JOB} "
            "AND u.warning IS NOT NULL AND u.state = 'done' ORDER BY 2, 1",
            *(environment, job),
        )
        return [(Unit(job, parse_key(key), Window(start, end)), warning) for key, start, end, warning in rows]

    @reads
    def get_planning_error(self, environment: str, job: str) -> str | None:
        """Why the job's latest run failed before it got to any unit, if it did."""
        for step_id, run_id, status, message in self.db.rows(
            "SELECT id, run_id, status, message FROM steps WHERE kind = 'job' AND name = ? AND environment = ? "
            "ORDER BY id DESC LIMIT 1",
            *(job, environment),
        ):
            tried = "SELECT 1 FROM attempts WHERE run_id = ? AND step_id = ? LIMIT 1"
            if status == Status.FAILED and not self.db.rows(tried, run_id, step_id):
                return str(message)
        return None

    @reads
    def search_attempt_ids(self, wanted: AttemptFilter, before: int, limit: int) -> list[int]:
        """Newest first. What is common fills a page from the latest attempts, and what is rare is found by index."""
        contexts = self._contexts_with(wanted.context) if wanted.context else None
        if contexts == [] or wanted.jobs == []:
            return []
        series, of_series = all_of(
            ("environment = ?", wanted.environment), ("unit_key = ?", wanted.key), among("job", wanted.jobs)
        )
        is_id = wanted.batch is not None and wanted.batch.isdecimal() and len(wanted.batch) < 19
        # `|| ''` and `+ 0` leave one index that fits: attempts_of_batch for an id, and else attempts_to_search.
        where, values = all_of(
            (f"series_id{' + 0' * is_id} IN (SELECT id FROM series WHERE {series})", *of_series),
            among("status", [wanted.status] if wanted.status else list(Status)),  # to reach the index's dates
            ("business_date >= ?", wanted.first_date),
            ("business_date <= ?", wanted.last_date and f"{wanted.last_date} 99"),
            ("batch_id = ? AND batch_id <> -1", int(wanted.batch or 0) if is_id else None),
            ("batch_id IN (SELECT id FROM batches WHERE name = ?)", None if is_id else wanted.batch),
            among("context || ''", contexts),
        )
        latest = "SELECT id, series_id, status, business_date, batch_id, context FROM attempts WHERE id < ?"
        rows = self.db.rows(
            f"SELECT id FROM ({latest} ORDER BY id DESC LIMIT ?) latest WHERE {where} ORDER BY id DESC LIMIT ?",
            *(before, limit * _RECENT_PAGES, *values, limit),
        )
        if len(rows) < limit:
            sql = f"SELECT id FROM attempts WHERE {where} AND id + 0 < ? ORDER BY id + 0 DESC LIMIT ?"
            rows = self.db.rows(sql, *values, before, limit)
        return [attempt_id for (attempt_id,) in rows]

    def _contexts_with(self, values: Mapping[str, str]) -> list[str]:
        # There are few different contexts, so hopping from each to the next beats reading every attempt's.
        distinct = self.db.rows(
            "WITH RECURSIVE found (context) AS (SELECT min(context) FROM attempts UNION ALL "
            "SELECT (SELECT min(context) FROM attempts WHERE context > found.context) FROM found "
            "WHERE found.context IS NOT NULL) SELECT context FROM found WHERE context IS NOT NULL"
        )
        return [text for (text,) in distinct if values.items() <= json.loads(text).items()]

    @reads
    def list_attempt_ids(self, run_id: int, status: str | None, before: int, limit: int) -> list[int]:
        where, values = all_of(("run_id = ?", run_id), ("id < ?", before), ("status = ?", status))
        sql = f"SELECT id FROM attempts WHERE {where} ORDER BY id DESC LIMIT ?"
        return [attempt_id for (attempt_id,) in self.db.rows(sql, *values, limit)]

    @reads
    def count_attempts(self, run_id: int) -> dict[str, int]:
        """A run's attempts by status."""
        return dict(self.db.rows("SELECT status, count(*) FROM attempts WHERE run_id = ? GROUP BY status", run_id))

    @reads
    def get_run_request(self, run_id: int) -> RunRequest:
        return RunRequest(*self.db.rows("SELECT as_of, request, stop FROM runs WHERE id = ?", run_id)[0])

    @reads
    def list_steps(self, run_id: int, limit: int) -> list[StepReport]:
        """A run's last steps, in the order that they began."""
        sql = f"SELECT {', '.join(StepReport._fields)} FROM steps WHERE run_id = ? ORDER BY id DESC LIMIT ?"
        return [StepReport(*row) for row in reversed(self.db.rows(sql, run_id, limit))]

    @reads
    def get_last_step(self, environment: str, kind: str, name: str) -> StepReport | None:
        sql = f"SELECT {', '.join(StepReport._fields)} FROM steps WHERE name = ? AND kind = ? AND environment = ?"
        rows = self.db.rows(f"{sql} ORDER BY id DESC LIMIT 1", name, kind, environment)
        return StepReport(*rows[0]) if rows else None

    @reads
    def list_run_times(self, environment: str, job: str, limit: int) -> list[Instant]:
        """The planning times of the latest runs that came to a job, oldest first."""
        sql = "SELECT r.as_of FROM steps s JOIN runs r ON r.id = s.run_id WHERE s.name = ? AND s.environment = ?"
        return sorted({at for (at,) in self.db.rows(f"{sql} ORDER BY s.id DESC LIMIT ?", job, environment, limit)})

    @reads
    def get_trend_by_window(self, environment: str, job: str, key: str | None, within: Window) -> list[TrendPoint]:
        """The rows and the time of the units that are done, summed over keys."""
        where, values = all_of(("u.window_start >= ? AND u.window_start < ?", *within), ("s.unit_key = ?", key))
        rows = self.db.rows(
            "SELECT u.window_start, CAST(sum(u.row_count) AS BIGINT), "
            "CAST(sum((SELECT ended_at - started_at FROM attempts WHERE id = u.attempt_id)) AS BIGINT) "
            f"FROM {OF_JOB} AND u.state = 'done' AND {where} GROUP BY 1 ORDER BY 1",
            *(environment, job, *values),
        )
        return [TrendPoint(*row) for row in rows]

    @reads
    def get_trend_by_run(self, environment: str, job: str, limit: int) -> list[TrendPoint]:
        rows = self.db.rows(
            "SELECT s.started_at, (SELECT CAST(sum(row_count) AS BIGINT) FROM attempts "
            "WHERE run_id = s.run_id AND step_id = s.id), s.ended_at - s.started_at FROM steps s "
            "WHERE s.name = ? AND s.environment = ? AND s.status IN ('SUCCESS', 'WARNING') ORDER BY s.id DESC LIMIT ?",
            *(job, environment, limit),
        )
        return [TrendPoint(*row) for row in reversed(rows)]
