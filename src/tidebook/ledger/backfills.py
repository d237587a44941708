"""The units that backfills have yet to do. A unit's next success takes it off the list, whichever run that is in."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tidebook.ledger.database import Repository, writes
from tidebook.ledger.liveness import Liveness
from tidebook.ledger.units import Units
from tidebook.planning.history import Span
from tidebook.planning.units import Key, Unit, Window, parse_key


class BackfillRequest(NamedTuple):
    """Some units of one job, and what they are to be done with."""

    units: Sequence[Unit]
    basis: str
    context: Mapping[str, str | None]


class Backfills(Repository):
    @writes
    def add(self, environment: str, run_id: int, requests: Iterable[BackfillRequest]) -> None:
        units = Units(self.db)
        for wanted, basis, context in requests:
            one_of_each = {unit.key: unit for unit in wanted}
            series = {key: units.series_id(environment, unit, context) for key, unit in one_of_each.items()}
            for unit in wanted:
                units.reopen(series[unit.key], unit.window)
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
            units.end_backfill(units.series_id(environment, unit, context), unit.window)
