"""What the tracking state of a job can tell a user, for `why`."""

from collections.abc import Iterator
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tidebook.planning.units import Unit
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.tracking.jobs import open_query_database
from tidebook.runner.tracking.queries import queries_of
from tidebook.runner.tracking.state import Store
from tidebook.runner.tracking.unwindowed import UnwindowedReader
from tidebook.sql.reads import UNPARSED
from tidebook.times import Instant


class RowsRead(NamedTuple):
    """How many rows each table had for a unit's window, before the query's other filters."""

    by_table: dict[str, int]
    measured_at: Instant


class TrackedInputs:
    """The stored state of a job's queries. Reading it raises Failure if a database is unavailable."""

    def __init__(self, bound: BoundJob) -> None:
        self.rows_read: dict[Unit, RowsRead] = {}
        self.always_runs: str | None = None
        """For a model with no window, a clause that says why it cannot be skipped."""
        self.is_unparsed = False
        for reader in _readers(bound):
            state = reader.state
            assert state
            self.is_unparsed |= state.reads.varies == UNPARSED
            if not bound.has_history:
                self.always_runs = self.always_runs or reader.why_always_run(state)
            for unit, _, inputs, measured_at in reader.store.baselines(state):
                counts = self.rows_read.setdefault(unit, RowsRead({}, measured_at)).by_table
                for read, found in zip(reader.compared_reads(state), inputs, strict=False):
                    counts[read.table] = max(found.rows, counts.get(read.table, 0))


def _readers(bound: BoundJob) -> Iterator[UnwindowedReader]:
    for query in (query for query in queries_of(bound) if not query.address.is_absent):
        with open_query_database(query, "read") as database:
            for state in Store(database, query.schema, bound.runtime.environment, bound.job.name).states():
                if state.part == query.part:
                    yield UnwindowedReader(query, database, ZoneInfo(state.zone), state.naming, state)
