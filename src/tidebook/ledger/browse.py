"""History a page at a time. Each query reads an index or a bounded stretch, and never all the attempts."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidebook.ledger.conditions import all_of, among
from tidebook.ledger.database import Book, reads
from tidebook.ledger.runs import Status
from tidebook.ledger.units import OF_JOB
from tidebook.planning.units import Window
from tidebook.times import Instant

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


class Asked(NamedTuple):
    """How a run was called for."""

    as_of: Instant
    request: str | None
    stop: str | None


class Point(NamedTuple):
    at: Instant
    rows: int | None
    micros: int | None


class Browse(Book):
    @reads
    def attempt_ids(self, wanted: AttemptFilter, before: int, limit: int) -> list[int]:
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
    def attempt_ids_of_run(self, run_id: int, status: str | None, before: int, limit: int) -> list[int]:
        where, values = all_of(("run_id = ?", run_id), ("id < ?", before), ("status = ?", status))
        sql = f"SELECT id FROM attempts WHERE {where} ORDER BY id DESC LIMIT ?"
        return [attempt_id for (attempt_id,) in self.db.rows(sql, *values, limit)]

    @reads
    def counts(self, run_id: int) -> dict[str, int]:
        """A run's attempts by status."""
        return dict(self.db.rows("SELECT status, count(*) FROM attempts WHERE run_id = ? GROUP BY status", run_id))

    @reads
    def asked(self, run_id: int) -> Asked:
        return Asked(*self.db.rows("SELECT as_of, request, stop FROM runs WHERE id = ?", run_id)[0])

    @reads
    def steps(self, run_id: int, limit: int) -> list[StepReport]:
        """A run's last steps, in the order that they began."""
        sql = f"SELECT {', '.join(StepReport._fields)} FROM steps WHERE run_id = ? ORDER BY id DESC LIMIT ?"
        return [StepReport(*row) for row in reversed(self.db.rows(sql, run_id, limit))]

    @reads
    def last_step(self, environment: str, kind: str, name: str) -> StepReport | None:
        sql = f"SELECT {', '.join(StepReport._fields)} FROM steps WHERE name = ? AND kind = ? AND environment = ?"
        rows = self.db.rows(f"{sql} ORDER BY id DESC LIMIT 1", name, kind, environment)
        return StepReport(*rows[0]) if rows else None

    @reads
    def run_times(self, environment: str, job: str, limit: int) -> list[Instant]:
        """The planning times of the latest runs that came to a job, oldest first."""
        sql = "SELECT r.as_of FROM steps s JOIN runs r ON r.id = s.run_id WHERE s.name = ? AND s.environment = ?"
        return sorted({at for (at,) in self.db.rows(f"{sql} ORDER BY s.id DESC LIMIT ?", job, environment, limit)})

    @reads
    def trend_by_window(self, environment: str, job: str, key: str | None, within: Window) -> list[Point]:
        """The rows and the time of the units that are done, summed over keys."""
        where, values = all_of(("u.window_start >= ? AND u.window_start < ?", *within), ("s.unit_key = ?", key))
        rows = self.db.rows(
            "SELECT u.window_start, CAST(sum(u.row_count) AS BIGINT), "
            "CAST(sum((SELECT ended_at - started_at FROM attempts WHERE id = u.attempt_id)) AS BIGINT) "
            f"FROM {OF_JOB} AND u.state = 'done' AND {where} GROUP BY 1 ORDER BY 1",
            *(environment, job, *values),
        )
        return [Point(*row) for row in rows]

    @reads
    def trend_by_run(self, environment: str, job: str, limit: int) -> list[Point]:
        rows = self.db.rows(
            "SELECT s.started_at, (SELECT CAST(sum(row_count) AS BIGINT) FROM attempts "
            "WHERE run_id = s.run_id AND step_id = s.id), s.ended_at - s.started_at FROM steps s "
            "WHERE s.name = ? AND s.environment = ? AND s.status IN ('SUCCESS', 'WARNING') ORDER BY s.id DESC LIMIT ?",
            *(job, environment, limit),
        )
        return [Point(*row) for row in reversed(rows)]
