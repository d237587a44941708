"""The state of each unit, and the changes that a success makes to it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tidebook.errors import UsageError
from tidebook.ledger import spans
from tidebook.ledger.database import Repository, reads, writes
from tidebook.planning.history import History, Record, Span
from tidebook.planning.units import Key, Unit, Window, key_text, merge_windows, parse_key
from tidebook.times import Instant

THE_UNIT = "series_id = ? AND window_start = ? AND window_end = ?"
OF_JOB = "series s JOIN units u ON u.series_id = s.id WHERE s.environment = ? AND s.job = ?"
_SERIES_OF_JOB = "SELECT id FROM series WHERE environment = ? AND job = ?"
_RECORD = "SELECT s.unit_key, u.window_start, u.window_end, u.state, {as_of}, u.failures, u.attempt_id, u.run_id FROM "
_DONE_AHEAD = "u.as_of > u.began_at"


class Success(NamedTuple):
    """What a unit's row keeps of its last success."""

    token: str
    as_of: Instant
    began_at: Instant
    basis: str
    version: str | None
    row_count: int | None
    checksum: str | None
    watermark: str | None


class UnitRow(NamedTuple):
    """A recorded unit that overlaps another."""

    window: Window
    state: str
    run_id: int | None
    failures: int
    alerted_at: Instant | None
    alerted_for: str | None
    as_of: Instant | None
    began_at: Instant | None
    done_at: Instant | None
    changed_at: Instant | None
    token: str | None
    basis: str | None
    checksum: str | None
    row_count: int | None


def context_text(unit: Unit, context: Mapping[str, str | None]) -> str:
    return json.dumps({name: dict(unit.key).get(name, value) for name, value in context.items()})


def last_alert(neighbours: Iterable[UnitRow]) -> tuple[Instant | None, str | None]:
    """Its time, and its event."""
    return max(((one.alerted_at, one.alerted_for) for one in neighbours if one.alerted_at), default=(None, None))


class Units(Repository):
    @reads
    def load_histories(
        self, environment: str, job: str, lateness: int, also: Window | None = None, *, by_clock: bool = False
    ) -> dict[Key, History]:
        """With the records of units done less than `lateness` after their end, and of all that overlap `also`.

        With `by_clock`, a unit that was done with a --now in the future counts as of the time when it really began.
        """
        found: dict[str, tuple[list[Span], list[Record], list[Window]]] = defaultdict(lambda: ([], [], []))
        for key, start, end, basis, version in self.db.rows(
            "SELECT s.unit_key, p.span_start, p.span_end, p.basis, p.version FROM series s JOIN spans p "
            "ON p.series_id = s.id WHERE s.environment = ? AND s.job = ? ORDER BY s.unit_key, p.span_start",
            *(environment, job),
        ):
            found[key][0].append(Span(Window(start, end), basis, version))
        wanted = [("u.state <> 'done'", ()), ("u.as_of - u.window_end < ?", (lateness,))]
        wanted += [(f"{_DONE_AHEAD} AND u.began_at - u.window_end < ?", (lateness,))] if by_clock else []
        as_of = f"CASE WHEN {_DONE_AHEAD} THEN u.began_at ELSE u.as_of END" if by_clock else "u.as_of"
        select = _RECORD.format(as_of=as_of)
        extra = [("u.window_end > ? AND u.window_start < ?", also)] if also else []
        rows = {
            row
            for condition, values in (*wanted, *extra)
            for row in self.db.rows(f"{select} {OF_JOB} AND {condition}", environment, job, *values)
        }
        for key, start, end, *rest in sorted(rows, key=lambda row: row[1:3]):
            found[key][1].append(Record(Window(start, end), *rest))
        for key, start, end in self.db.rows(
            "SELECT s.unit_key, k.window_start, k.window_end FROM series s JOIN skips k ON k.series_id = s.id "
            "WHERE s.environment = ? AND s.job = ?",
            *(environment, job),
        ):
            found[key][2].append(Window(start, end))
        return {
            parse_key(key): History(done, records, skipped=merge_windows(skipped))
            for key, (done, records, skipped) in found.items()
        }

    @reads
    def list_done_keys(self, environment: str, job: str) -> set[Key]:
        rows = self.db.rows(
            "SELECT unit_key FROM series WHERE environment = ? AND job = ? "
            "AND EXISTS (SELECT 1 FROM spans WHERE series_id = series.id)",
            environment,
            job,
        )
        return {parse_key(key) for (key,) in rows}

    @reads
    def find_repeated_watermarks(self, environment: str, job: str) -> dict[Key, str]:
        """The keys whose unit has the same watermark as another."""
        repeated = f"SELECT u.watermark FROM {OF_JOB} GROUP BY u.watermark HAVING count(*) > 1"
        sql = f"SELECT s.unit_key, u.watermark FROM {OF_JOB} AND u.watermark IN ({repeated})"
        return {parse_key(key): watermark for key, watermark in self.db.rows(sql, *(environment, job) * 2)}

    @reads
    def find_split_unit(self, environment: str, job: str, edges: Iterable[tuple[Key, Instant]]) -> Unit | None:
        """A unit that has succeeded and that one of these edges falls inside."""
        for key, edge in edges:
            for start, end in self.db.rows(
                f"SELECT u.window_start, u.window_end FROM {OF_JOB} AND s.unit_key = ? AND u.window_start < ? "
                "AND u.token IS NOT NULL ORDER BY u.window_start DESC LIMIT 1",
                *(environment, job, key_text(key), edge),
            ):
                if end > edge:
                    return Unit(job, key, Window(start, end))
        return None

    @reads
    def list_tokens(self, environment: str, job: str) -> tuple[Instant, dict[str, Unit]]:
        """The time now, and each unit that has succeeded by the token of that success."""
        sql = f"SELECT u.token, s.unit_key, u.window_start, u.window_end FROM {OF_JOB} AND u.token IS NOT NULL"
        rows = self.db.rows(sql, environment, job)
        keys = {text: parse_key(text) for text in {row[1] for row in rows}}
        return self.db.now, {token: Unit(job, keys[key], Window(start, end)) for token, key, start, end in rows}

    @writes
    def sync_with_receipts(
        self,
        environment: str,
        context: Mapping[str, str | None],
        *,
        lost: Iterable[Unit],
        found: Iterable[tuple[Unit, Success, Instant]],
        looked_at: Instant,
        planned_from: Instant,
    ) -> int:
        """Forget the units that a destination lost, and record those that it has, each with its time of change.

        A unit that some runner has been at since `looked_at` is left to that runner. A lost one that lies before
        `planned_from` stays as failed, or nothing would load it again. Returns how many were mended.
        """

        def left_alone(unit: Unit) -> int | None:
            series_id = self.series_id(environment, unit, context)
            near = self.neighbours(series_id, unit.window)
            return None if any(n.state == "running" or (n.done_at or 0) > looked_at for n in near) else series_id

        mended = set()
        for unit in lost:
            if series_id := left_alone(unit):
                for recorded in self.neighbours(series_id, unit.window):
                    if recorded.window == unit.window:
                        self._remove(series_id, recorded)
                spans.uncover(self.db, series_id, unit.window)
                if unit.window.start < planned_from and not self.neighbours(series_id, unit.window):
                    self._fail(series_id, unit.window, 0)
                mended.add(unit)
        for unit, success, changed_at in found:
            if series_id := left_alone(unit):
                self.succeed(series_id, unit.window, success, changed_at=changed_at)
                mended.add(unit)
        return len(mended)

    @writes
    def import_units(self, environment: str, basis: str, units: Iterable[tuple[Unit, int | None]]) -> None:
        """Record another tool's units, each with its failures or None if it succeeded. Only news is taken."""
        for unit, failures in units:
            series_id = self.series_id(environment, unit, {})
            known = self.neighbours(series_id, unit.window)
            if failures is None and not any(n.token or n.state == "running" for n in known):
                success = Success(f"adopted {unit.id}", unit.window.end, self.db.now, basis, None, None, None, None)
                self.succeed(series_id, unit.window, success)
            elif failures is not None and not known:
                self._fail(series_id, unit.window, failures)

    @writes
    def skip(self, environment: str, context: Mapping[str, str | None], units: Iterable[Unit]) -> None:
        """Close units until they are claimed again."""
        for unit in units:
            self._clear_failures(series_id := self.series_id(environment, unit, context), unit)
            self.reopen(series_id, unit.window)
            self.db.rows("INSERT INTO skips VALUES (?, ?, ?, ?)", series_id, *unit.window, self.db.now)

    @writes
    def clear_failures(self, environment: str, context: Mapping[str, str | None], units: Iterable[Unit]) -> None:
        """For failed units that are due only when they are asked for."""
        for unit in units:
            self._clear_failures(self.series_id(environment, unit, context), unit)

    @writes
    def forget_job(self, environment: str, job: str) -> None:
        for table in ("units", "spans", "backfills"):
            self.db.rows(f"DELETE FROM {table} WHERE series_id IN ({_SERIES_OF_JOB})", environment, job)
        self.db.rows(
            f"UPDATE series SET succeeded = 0, row_count = NULL WHERE id IN ({_SERIES_OF_JOB})", environment, job
        )

    @writes
    def rename_job(self, environment: str, old: str, new: str) -> None:
        """The new name must have no unit that succeeded. Its failed attempts join the old name's history."""
        self.forget_job(environment, new)
        for new_id, old_id in self.db.rows(
            "SELECT n.id, o.id FROM series n JOIN series o USING (environment, unit_key) "
            "WHERE n.environment = ? AND n.job = ? AND o.job = ?",
            *(environment, new, old),
        ):
            self.db.rows("UPDATE attempts SET series_id = ? WHERE series_id = ?", old_id, new_id)
            self.db.rows("DELETE FROM skips WHERE series_id = ?", new_id)
            self.db.rows("DELETE FROM series WHERE id = ?", new_id)
        self.db.rows("UPDATE series SET job = ? WHERE environment = ? AND job = ?", new, environment, old)

    @reads
    def list_jobs(self, environment: str) -> set[str]:
        """The jobs that have a unit that succeeded."""
        sql = "SELECT DISTINCT s.job FROM series s JOIN spans p ON p.series_id = s.id WHERE s.environment = ?"
        return {job for (job,) in self.db.rows(sql, environment)}

    # The rest is for use inside a transaction.

    def series_id(self, environment: str, unit: Unit, context: Mapping[str, str | None]) -> int:
        identity: dict[str, Any] = {"environment": environment, "job": unit.job, "unit_key": key_text(unit.key)}
        columns = context_text(unit, context)
        for series_id, stored in self.db.rows(
            "SELECT id, context FROM series WHERE environment = ? AND job = ? AND unit_key = ?", *identity.values()
        ):
            if stored != columns:
                self.db.rows("UPDATE series SET context = ? WHERE id = ?", columns, series_id)
            return int(series_id)
        return self.db.insert("series", **identity, context=columns)

    def reopen(self, series_id: int, window: Window) -> None:
        self.db.send(
            "DELETE FROM skips WHERE series_id = ? AND window_end > ? AND window_start < ?", series_id, *window
        )

    def end_backfill(self, series_id: int, window: Window) -> None:
        self.db.send(
            "DELETE FROM backfills WHERE series_id = ? AND window_end > ? AND window_start < ?", series_id, *window
        )

    def _clear_failures(self, series_id: int, unit: Unit) -> None:
        """An earlier success stays."""
        for near in self.neighbours(series_id, unit.window):
            if near.state == "running":
                raise UsageError(f"Run {near.run_id} is doing {unit.id}. Wait for it to end, or stop it.")
            if near.token:
                settled = "state = 'done', failures = 0, alerted_at = NULL"
                self.db.rows(f"UPDATE units SET {settled} WHERE {THE_UNIT}", series_id, *near.window)
            else:
                self._remove(series_id, near)

    def _remove(self, series_id: int, unit: UnitRow) -> None:
        self.db.send(f"DELETE FROM units WHERE {THE_UNIT}", series_id, *unit.window)
        if unit.token:
            self._add_to_totals(series_id, -1, unit.row_count and -unit.row_count)

    def _add_to_totals(self, series_id: int, units: int, rows: int | None) -> None:
        totals = "succeeded = succeeded + ?, row_count = coalesce(row_count + ?, row_count, ?)"
        self.db.send(f"UPDATE series SET {totals} WHERE id = ?", units, rows, rows, series_id)

    def _fail(self, series_id: int, window: Window, failures: int) -> None:
        sql = "INSERT INTO units (series_id, window_start, window_end, state, failures) VALUES (?, ?, ?, 'failed', ?)"
        self.db.rows(sql, series_id, *window, failures)

    def neighbours(self, series_id: int, window: Window) -> list[UnitRow]:
        # Units that have succeeded never overlap each other, and nor do those that have not. So each search can
        # start at the last unit before this one. Only a failed month can reach past the days done before it.
        search = (
            f"SELECT window_start, window_end, {', '.join(UnitRow._fields[1:])} FROM units "
            "WHERE series_id = ? {kind} AND window_start < ? AND window_end > ? AND window_start >= coalesce("
            "(SELECT max(window_start) FROM units WHERE series_id = ? {kind} AND window_start <= ?), ?)"
        )
        values = (series_id, window.end, window.start, series_id, window.start, window.start)
        rows = self.db.rows(f"{search.format(kind='')} UNION {search.format(kind='AND token IS NULL')}", *values * 2)
        return [UnitRow(Window(start, end), *rest) for start, end, *rest in rows]

    def succeed(self, series_id: int, window: Window, success: Success, **columns: Any) -> None:
        """Record a success in place of the units that it overlaps."""
        superseded = self.neighbours(series_id, window)
        same = [n for n in superseded if n.window == window and n.checksum and n.checksum == success.checksum]
        for neighbour in superseded:
            if neighbour.token and not window.contains(neighbour.window):
                spans.uncover(self.db, series_id, neighbour.window)
        spans.cover(self.db, series_id, Span(window, success.basis, success.version))
        # Nothing below reads, so it can all travel with the commit.
        for neighbour in superseded:
            self._remove(series_id, neighbour)
        self.end_backfill(series_id, window)
        changed_at = same[0].changed_at if same else self.db.now
        alerted_at, alerted_for = last_alert(superseded)
        inherited = {"changed_at": changed_at, "alerted_at": alerted_at, "alerted_for": alerted_for}
        columns = {"done_at": self.db.now, **inherited, **success._asdict(), **columns}
        self.db.send(
            f"INSERT INTO units (series_id, window_start, window_end, state, {', '.join(columns)}) "
            f"VALUES (?, ?, ?, 'done'{', ?' * len(columns)})",
            *(series_id, *window, *columns.values()),
        )
        self._add_to_totals(series_id, 1, success.row_count)
