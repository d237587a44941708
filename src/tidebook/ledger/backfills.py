"""The units that backfills have yet to do, so that a later run can finish an interrupted backfill."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tidebook.ledger.database import Repository, writes
from tidebook.ledger.liveness import Liveness
from tidebook.ledger.units import Units
from tidebook.planning.history import Span
from tidebook.planning.units import Key, Unit, Window, parse_key


class BackfillRequest(NamedTuple):
    """Units of one job, and the basis and context to do them with."""

    units: Sequence[Unit]
    basis: str
    context: Mapping[str, str | None]


class Backfills(Repository):
    """The `backfills` table. A unit's next success, in any run, removes it from there."""

    @writes
    def add(self, environment: str, run_id: int, requests: Iterable[BackfillRequest]) -> None:
        """Record the units of a backfill, which also ends any skip of them."""
        units = Units(self.db)
        for wanted, basis, context in requests:
            unit_by_key = {unit.key: unit for unit in wanted}
            series = {key: units.get_or_create_series(environment, unit, context) for key, unit in unit_by_key.items()}
            for unit in wanted:
                units.clear_skips(series[unit.key], unit.window)
                self.db.send(
                    "INSERT INTO backfills VALUES (?, ?, ?, ?, ?) ON CONFLICT (series_id, window_start, window_end) "
                    "DO UPDATE SET basis = excluded.basis, run_id = excluded.run_id",
                    *(series[unit.key], *unit.window, basis, run_id),
                )

    def list_left_over(self, environment: str, job: str) -> dict[Key, list[Span]]:
        """The units that backfills which are no longer running have left undone."""
        live_runs = Liveness(self.db).live_run_ids
        found: dict[Key, list[Span]] = defaultdict(list)
        for key, start, end, basis in self.db.rows(
            "SELECT s.unit_key, b.window_start, b.window_end, b.basis FROM series s JOIN backfills b "
            "ON b.series_id = s.id WHERE s.environment = ? AND s.job = ? "
            f"AND b.run_id NOT IN (0{', ?' * len(live_runs)}) ORDER BY b.window_start",
            *(environment, job, *live_runs),
        ):
            found[parse_key(key)].append(Span(Window(start, end), basis))
        return found

    @writes
    def cancel(self, environment: str, context: Mapping[str, str | None], wanted: Iterable[Unit]) -> None:
        units = Units(self.db)
        for unit in wanted:
            units.clear_backfills(units.get_or_create_series(environment, unit, context), unit.window)
