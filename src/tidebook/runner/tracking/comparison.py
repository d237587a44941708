"""Comparing the rows that windows read now with those that they were built from."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property
from typing import NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from tidebook.destinations.table.change_log import WEIGHT, Position
from tidebook.errors import Failure, Transient
from tidebook.planning.marks import Kind, Mark
from tidebook.planning.units import ALWAYS, Key, Unit, Window, merge_windows, overlaps_any, without_date
from tidebook.runner.needs import find_need_marks
from tidebook.runner.tracking.reader import Reader
from tidebook.runner.tracking.state import Baseline, Fingerprint, QueryState
from tidebook.runner.tracking.window_queries import WindowQueries
from tidebook.sql.reads import Read
from tidebook.templates import Scope
from tidebook.times import Instant

T = TypeVar("T")


class _Difference(NamedTuple):
    """How the rows that one window reads in one place have changed."""

    before: Fingerprint
    now: Fingerprint
    logged: int
    """How many rows the logged commits have added, less those that they have removed."""


class Comparison:
    """The baselines of a query's units, as they are measured again, and the marks that follow. It stores nothing."""

    def __init__(self, reader: Reader, state: QueryState, baselines: Iterable[Baseline], at: Instant) -> None:
        self._reader, self._state, self._at, self._bound = reader, state, at, reader.bound
        self._tables, self._reads = reader.tables(state.reads), reader.compared_reads(state)
        self.baselines = {one.unit: one for one in baselines}
        self.marks: list[Mark] = []
        self.missing, self.oldest = dict(state.missing), dict(state.oldest)

    def compare(
        self,
        positions: Mapping[str, Position],
        audited: Collection[str],
        units: Collection[Unit],
        *,
        skips_errors: bool = False,
    ) -> list[Read]:
        """Mark the units whose inputs differ, and return the reads that could be compared.

        It looks at the units that logged changes reach, at all units for the `audited` tables, and at `units`.
        """
        audited = {*audited, *(name for name, position in positions.items() if not position.is_listed)}
        compared = []
        for place, read in enumerate(self._reads):
            try:
                with self._in_zone():
                    for series, queries in self._queries(read):
                        wanted = series if read.table in audited else units
                        self._compare(place, series, queries, positions.get(read.table), wanted)
                compared.append(read)
            except Failure as error:
                if isinstance(error, Transient) or not skips_errors:
                    raise
        self.missing |= {name: self._tables[name].missing for name in audited if self._tables[name].exists}
        return compared

    def _compare(
        self,
        place: int,
        series: Sequence[Unit],
        queries: WindowQueries,
        position: Position | None,
        units: Collection[Unit],
    ) -> None:
        read = self._reads[place]
        table, wanted, logged = self._tables[read.table], set(units), dict[int, int]()
        has_commits = position is not None and position.seen < position.latest
        if position and has_commits and position.is_listed:
            changes = table.readers.changes_since(position.seen)
            logged = queries.locate(changes, WEIGHT) if read.locating_columns else dict.fromkeys(range(len(series)), 0)
        found = self._measure(read, queries, [n for n, unit in enumerate(series) if n in logged or unit in wanted])
        pairs = ((n, self.baselines[series[n]].inputs[place], now) for n, now in found.items())
        differences = {n: _Difference(before, now, logged.get(n, 0)) for n, before, now in pairs if before != now}
        gone = (series[n] for n in self._find_gone(read, queries, position, differences))
        self._mark(Kind.GONE, read, (unit for unit in gone if not self._was_rerun(unit)))
        changed = (series[n] for n, (before, now, _) in differences.items() if before.checksum != now.checksum)
        self._mark(Kind.INPUT if read.is_bounded else Kind.UNBOUNDED, read, changed)
        for n, difference in differences.items():
            old = self.baselines[series[n]]
            inputs = [*old.inputs[:place], difference.now, *old.inputs[place + 1 :]]
            self.baselines[old.unit] = old._replace(inputs=inputs, measured_at=self._at)
        if position and has_commits and (table.is_reloaded_whole or not position.is_listed):
            self._note_oldest(read, queries)

    def add(self, units: Mapping[Unit, Key]) -> list[Unit]:
        """Give these units baselines, in place of those of the units that they overlap. Returns those that got one."""
        if not self._reads or not units:
            return []
        inputs = {unit: list[Fingerprint]() for unit in units}
        new = {unit: Baseline(unit, params, inputs[unit], self._at) for unit, params in units.items()}
        self.baselines = without_overlaps(self.baselines, units) | new
        with self._in_zone():
            for read in self._reads:
                for series, queries in self._queries(read):
                    for n, found in self._measure(read, queries, [n for n, u in enumerate(series) if u in new]).items():
                        inputs[series[n]].append(found)
                    if _oldest_key(read) not in self.oldest:
                        self._note_oldest(read, queries)
        for name in {read.table for read in self._reads} - self.missing.keys():
            self.missing[name] = self._tables[name].missing
        return list(units)

    def mark_changed(self, units: Iterable[Unit]) -> None:
        self.marks += (Mark(unit.key, unit.window, self._at, Kind.INPUT, self._reads[0].table) for unit in units)

    # Rows that are gone

    def _find_gone(
        self, read: Read, queries: WindowQueries, position: Position | None, differences: Mapping[int, _Difference]
    ) -> Collection[int]:
        """The windows that have lost rows other than by a correction."""
        table, was_missing = self._tables[read.table], self._state.missing.get(read.table, 0)
        fewer = [n for n, (before, now, _) in differences.items() if now.rows < before.rows]
        if table.is_overwritten and (_is_counted(read) or (position and position.seen < position.latest)):
            return fewer
        short = {n for n, (before, now, logged) in differences.items() if now.rows < before.rows + logged}
        if not _is_counted(read):  # The rows of a join also become fewer when those of the other table move.
            return short.intersection(fewer) if fewer and table.missing > was_missing else ()
        if not position:
            return fewer
        is_lost = short and table.missing > 0 and (position.is_listed or table.missing != was_missing)
        gone = short if is_lost else set()
        # A source that shows only recent days loses rows at its old end.
        is_reloaded = position.rebuilt > position.seen or (
            fewer and table.is_reloaded_whole and table.may_drop_old_rows()
        )
        if fewer and is_reloaded and self._has_other_oldest(read, queries):
            gone |= queries.reaching_oldest(table.stored.sql, fewer)
        return gone

    def find_lost_history(self, had_rows: Collection[Unit], known: Collection[Read] = ()) -> None:
        """With no earlier counts, mark the units whose rows seem to be gone. The `known` reads have had counts."""
        counted = [place for place, read in enumerate(self._reads) if _is_counted(read)]
        skipped = {(read.table, read.in_window) for read in known}
        for place in counted if had_rows else ():
            read, table = self._reads[place], self._tables[self._reads[place].table]
            if (read.table, read.in_window) in skipped or not table.may_drop_old_rows():
                continue
            # That one of several tables is empty for a window may be as it always was.
            telling = [place] if table.missing > 0 else counted
            for series, queries in self._queries(read):
                inputs = {n: self.baselines[unit].inputs for n, unit in enumerate(series) if unit in had_rows}
                gone = {n for n, found in inputs.items() if not any(found[one].rows for one in telling)}
                if table.missing > 0 or (gone and read.from_window):
                    with self._in_zone():
                        gone |= queries.reaching_oldest(table.stored.sql, list(inputs))
                self._mark(Kind.GONE, read, (series[n] for n in gone))

    def find_lost_joined_history(self, had_rows: Collection[Unit]) -> None:
        """Like `find_lost_history`, for the tables that only a join ties to the window.

        Retention shows as oldest windows that match no row. The window after those may have lost some of its rows.
        """
        for place, read in enumerate(self._reads):
            if not (read.joined and had_rows and (table := self._tables[read.table]).may_drop_old_rows()):
                continue
            for series, _ in self._queries(read):
                inputs = {unit: self.baselines[unit].inputs for unit in series if unit in had_rows}
                units = [unit for unit, found in inputs.items() if any(one.rows for one in found)]
                empty = next((n for n, unit in enumerate(units) if inputs[unit][place].rows), len(units))
                self._mark(Kind.GONE, read, units[: empty + 1] if empty or table.missing > 0 else ())

    def _has_other_oldest(self, read: Read, queries: WindowQueries) -> bool:
        table = self._tables[read.table].stored.sql
        return not read.time or queries.find_oldest(table) != self._state.oldest.get(_oldest_key(read))

    def _note_oldest(self, read: Read, queries: WindowQueries) -> None:
        if _is_counted(read) and read.time:
            self.oldest[_oldest_key(read)] = queries.find_oldest(self._tables[read.table].stored.sql)

    def _was_rerun(self, unit: Unit) -> bool:
        """Whether a need that keeps no change log was run again for this window. Its change is a correction too."""
        since, time = self.baselines[unit].measured_at, self._time_of(unit)
        return any(mark.key == unit.key and mark.at > since and mark.period.overlaps(time) for mark in self._reruns)

    @cached_property
    def _reruns(self) -> list[Mark]:
        loaders = {job.name for table in self._tables.values() for job in table.loaders}
        marks = (mark for mark in find_need_marks(self._bound) if mark.kind == Kind.NEED)
        return [mark for mark in marks if mark.subject not in loaders and mark.period != ALWAYS]

    # Queries

    def _queries(self, read: Read) -> Iterator[tuple[Sequence[Unit], WindowQueries]]:
        """Each series of units that differ only in time, in order of time, with the queries on it."""
        all_series, zone = defaultdict(list), ZoneInfo(self._state.zone)
        for unit, baseline in self.baselines.items():
            all_series[without_date(unit.key), baseline.params].append((self._time_of(unit), unit))
        for (key, params), found in all_series.items():
            windows, series = zip(*sorted(found), strict=True)
            yield series, WindowQueries(self._reader.database, read, windows, self._scopes(key, params), zone)

    def _scopes(self, key: Key, params: Key) -> Callable[[Window], Scope]:
        return cache(lambda window: self._bound.unit_scope(Unit(self._bound.job.name, key, window), dict(params)))

    def _time_of(self, unit: Unit) -> Window:
        return self._bound.unit_keys.time_of(unit.key, unit.window)

    def _in_zone(self) -> AbstractContextManager[None]:
        """An export's query runs in UTC."""
        is_export = self._bound.job.to and not self._reader.query.is_model
        return self._reader.database.in_zone(ZoneInfo("UTC" if is_export else self._state.zone))

    def _measure(self, read: Read, queries: WindowQueries, which: Sequence[int]) -> dict[int, Fingerprint]:
        table = self._tables[read.table]
        return queries.measure(table.stored.sql, table.fields(read.columns), which) if which else {}

    def _mark(self, kind: Kind, read: Read, units: Iterable[Unit]) -> None:
        self.marks += (Mark(unit.key, unit.window, self._at, kind, read.table) for unit in units)


def without_overlaps(units: Mapping[Unit, T], others: Iterable[Unit]) -> dict[Unit, T]:
    """Leave out the units that any of the others overlaps, as a month does its days."""
    windows: dict[Key, list[Window]] = defaultdict(list)
    for unit in others:
        windows[unit.key].append(unit.window)
    periods = {key: merge_windows(found) for key, found in windows.items()}
    return {unit: one for unit, one in units.items() if not overlaps_any(periods.get(unit.key, ()), unit.window)}


def _is_counted(read: Read) -> bool:
    """Whether each row of the table is in a window or not by its own values, so that the log tells their number."""
    return bool(read.in_window) and not read.joined


def _oldest_key(read: Read) -> str:
    return f"{read.table} {read.time}"
