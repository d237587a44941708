"""The `marks` table: what has happened to a job's finished units since they ran."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tidebook.ledger.database import Repository, reads, writes
from tidebook.planning.history import Record
from tidebook.planning.marks import ABOUT_THE_JOB, Kind, Mark
from tidebook.planning.units import ALWAYS, Key, Window, key_text, parse_key

RESTORE = "restore"
"""The origin of the marks for work that a restore from a backup has undone."""

_OF_JOB = "environment = ? AND job = ?"


class Marks(Repository):
    """Stores marks, and finds the units that they apply to."""

    def list_by_origin(self, environment: str, job: str) -> dict[str, list[Mark]]:
        found = defaultdict(list)
        for origin, key, start, end, at, kind, subject in self.db.rows(
            "SELECT origin, unit_key, window_start, window_end, marked_at, kind, subject "
            f"FROM marks WHERE {_OF_JOB} ORDER BY marked_at, window_start, kind, subject",
            *(environment, job),
        ):
            mark = Mark(None if key is None else parse_key(key), Window(start, end), at, Kind(kind), subject)
            found[origin].append(mark)
        return dict(found)

    def list_origins(self, environment: str, kind: Kind) -> list[tuple[str, str]]:
        """Each job that has a mark of this kind, with the mark's origin."""
        sql = "SELECT DISTINCT job, origin FROM marks WHERE environment = ? AND kind = ?"
        return self.db.rows(sql, environment, kind)

    @writes
    def add(self, environment: str, job: str, origin: str, marks: Iterable[Mark]) -> None:
        for key, period, *rest in marks:
            values = (environment, job, origin, None if key is None else key_text(key), *period, *rest)
            self.db.send("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *values)

    @writes
    def replace(self, environment: str, job: str, origin: str, marks: Iterable[Mark]) -> None:
        """Put these marks in the place of all that have this origin."""
        self.db.rows(f"DELETE FROM marks WHERE {_OF_JOB} AND origin = ?", environment, job, origin)
        self.add(environment, job, origin, marks)

    @writes
    def drop_lapsed(self, environment: str, job: str) -> None:
        """Delete the marks whose units have all been done again."""
        self.db.rows(
            f"DELETE FROM marks WHERE {_OF_JOB} AND kind NOT IN ({', '.join('?' * len(ABOUT_THE_JOB))}) "
            f"AND marked_at < {ALWAYS.end} AND NOT EXISTS (SELECT 1 FROM series s JOIN units u ON u.series_id = s.id "
            "WHERE s.environment = marks.environment AND s.job = marks.job "
            "AND s.unit_key = coalesce(marks.unit_key, s.unit_key) "
            "AND u.window_start < marks.window_end AND u.window_end > marks.window_start "
            "AND (u.began_at < marks.marked_at OR u.state = 'running'))",
            *(environment, job, *ABOUT_THE_JOB),
        )

    @reads
    def find_marked_units(
        self, environment: str, job: str, marks: Sequence[Mark]
    ) -> dict[tuple[Key, Record], list[Mark]]:
        """The units that have succeeded and to which any of these marks applies, each with those that do."""
        sql = f"SELECT unit_key, id FROM series WHERE {_OF_JOB}"
        series = {parse_key(key): series_id for key, series_id in self.db.rows(sql, environment, job)}
        found = defaultdict(list)
        for mark in marks:
            for key in series if mark.key is None else series.keys() & {mark.key}:
                for record in self._list_begun_before(series[key], mark):
                    found[key, record].append(mark)
        return found

    def _list_begun_before(self, series_id: int, mark: Mark) -> Iterator[Record]:
        # Units that have succeeded never overlap, so the search can start at the last one before the period.
        for start, end, *rest in self.db.rows(
            "SELECT window_start, window_end, state, as_of FROM units WHERE series_id = ? AND began_at < ? "
            "AND window_start < ? AND window_end > ? AND window_start >= coalesce((SELECT max(window_start) "
            "FROM units WHERE series_id = ? AND window_start <= ? AND token IS NOT NULL), ?)",
            *(series_id, mark.at, mark.period.end, mark.period.start, series_id, mark.period.start, mark.period.start),
        ):
            yield Record(Window(start, end), *rest)

    @writes
    def rename_job(self, environment: str, old: str, new: str) -> None:
        self.db.rows(f"DELETE FROM marks WHERE {_OF_JOB}", environment, new)
        self.db.rows(f"UPDATE marks SET job = ? WHERE {_OF_JOB}", new, environment, old)
