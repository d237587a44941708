"""Which of a job's units are done, and how to fill each gap."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import islice
from typing import NamedTuple

from tidebook.errors import Failure, UsageError
from tidebook.planning.history import History
from tidebook.planning.plan import Series
from tidebook.planning.units import ALWAYS, Key, Unit, Window
from tidebook.reports.coverage import WORST_FIRST, Coverage, State, coverage_of, of_all_keys, strip, worst
from tidebook.reports.lost_units import lost_units, without
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.notices import sql_zone_notices
from tidebook.runner.planner import JobPlanner
from tidebook.runner.runtime import Runtime
from tidebook.runner.suggested_commands import redo_command, run_command
from tidebook.times import Instant

_MOST_EXPLAINED = 200


class Gap(NamedTuple):
    stretch: Window
    key: Key
    """Empty if the gap is the same for every key."""
    state: State
    units: int
    command: str
    message: str | None = None
    run_id: int | None = None
    attempt_id: int | None = None


class Warned(NamedTuple):
    """A unit that is done, though it ended with a warning."""

    unit: Unit
    message: str
    command: str


@dataclass(frozen=True)
class JobStatus:
    name: str
    zone: tzinfo
    extent: Window = ALWAYS
    counts: dict[State, int] = field(default_factory=dict)
    strip: list[State] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    coverage: Coverage = field(default_factory=dict)
    rows: int | None = None
    last_success: Instant | None = None
    watermark: Instant | None = None
    """The end of the latest window that has succeeded."""
    problem: str | None = None
    """What keeps the whole job from running."""
    notices: list[str] = field(default_factory=list)
    """What the user should know or decide, though the job runs."""
    warnings: list[Warned] = field(default_factory=list)
    """Newest first."""

    @property
    def skipped(self) -> list[Window]:
        """The stretches that were closed by hand, for any key."""
        return of_all_keys(self.coverage)["skipped"]

    @property
    def state(self) -> State:
        return (
            "failed"
            if self.problem
            else worst(state for state, count in self.counts.items() if count and state != "skipped")
        )


def job_status(bound: BoundJob, most_gaps: int | None = None, *, read_destination: bool = False) -> JobStatus:
    """With `read_destination`, finished units whose results are gone count as missing."""
    runtime, job = bound.runtime, bound.job
    planner = JobPlanner(bound)
    lost, notice_of_loss = lost_units(bound) if read_destination else (set(), None)
    histories = without(planner.histories_now(), lost)
    problem = runtime.ledger.reports.get_planning_error(runtime.environment, job.name)
    try:
        series = planner.series(histories)
    except (Failure, UsageError) as error:
        problem, series = runtime.secrets.mask(str(error)), []
    others = _of_other_calls(bound, histories, {one.key for one in series})
    # A default value that has never been run is no gap in a job that is always called with other values.
    series = others if others and len(others) == len(histories) else series + others
    timeline = planner.rules.timeline
    extent, coverage = coverage_of(planner, series)
    counts = {
        state: sum(timeline.count(stretch) for states in coverage.values() for stretch in states[state])
        for state in WORST_FIRST
    }
    rows, last_success, succeeded = runtime.ledger.reports.get_totals(runtime.environment, job.name)
    rows, succeeded = None if lost else rows, succeeded - len(lost)
    warned = [
        one for one in runtime.ledger.reports.list_warnings(runtime.environment, job.name) if one[0].key in coverage
    ]
    on_grid = job.window is None or timeline.unsplit_from is None
    total = timeline.count(extent) * len(series) if on_grid else succeeded + counts["missing"] + _never_done(series)
    counts["done"] = max(0, total - sum(counts.values()))
    if not counts["skipped"]:
        del counts["skipped"]
    ends = [one.history.spans[-1].window.end for one in series if one.history.spans and job.window]
    return JobStatus(
        name=job.name,
        zone=bound.zone,
        extent=extent,
        counts=counts,
        strip=strip(timeline, extent, coverage),
        gaps=_explained(runtime, list(islice(_gaps(bound, coverage), most_gaps)), histories),
        coverage=coverage,
        rows=rows,
        last_success=last_success,
        watermark=max(ends, default=None),
        problem=problem,
        warnings=[
            Warned(unit, message, redo_command(bound, unit.window, unit.key))
            for unit, message in islice(reversed(warned), most_gaps)
        ],
        notices=[
            *filter(None, [notice_of_loss]),
            *runtime.ledger.notices.list_messages(runtime.environment, job.name, declared=job.columns),
            *sql_zone_notices(bound, histories),
        ],
    )


def _never_done(series: list[Series]) -> int:
    """How many skipped stretches have had no success."""
    return sum(
        not any(span.window.overlaps(stretch) for span in one.history.spans)
        for one in series
        for stretch in one.history.skipped
    )


def status_or_problem(bound: BoundJob, most_gaps: int) -> JobStatus:
    """For a view of many jobs, which one job's unset variable must not take down."""
    try:
        return job_status(bound, most_gaps)
    except (Failure, UsageError) as error:
        return JobStatus(bound.job.name, bound.zone, problem=bound.runtime.secrets.mask(str(error)))


def _of_other_calls(bound: BoundJob, histories: dict[Key, History], current: set[Key]) -> list[Series]:
    """The keys that were done with other parameters, context or dates. Their gaps must be seen too."""
    return [
        Series(key, history, history.spans[-1].version if history.spans else None)
        for key, history in sorted(histories.items())
        if not current or not bound.unit_keys.is_own(key)
    ]


def _gaps(bound: BoundJob, coverage: Coverage) -> Iterator[Gap]:
    """Worst first, then oldest first."""
    timeline = bound.timeline
    for state in ("failed", "missing", "stale"):
        keys_of: dict[Window, list[Key]] = defaultdict(list)
        for key, stretches in coverage.items():
            for stretch in stretches[state]:
                keys_of[stretch].append(key)
        for stretch, keys in sorted(keys_of.items()):
            units = timeline.count(stretch)
            # Each key's failure has a cause of its own.
            is_shared = state != "failed" and len(keys) == len(coverage) > 1 and all(map(bound.unit_keys.is_own, keys))
            if is_shared:
                yield Gap(stretch, (), state, units * len(keys), _command(bound, stretch, ()))
            else:
                yield from (Gap(stretch, key, state, units, _command(bound, stretch, key)) for key in keys)


def _command(bound: BoundJob, stretch: Window, key: Key) -> str:
    """`run` for what is simply due, and `backfill` for the rest."""
    due, is_unsplit = bound.timeline.due, bound.timeline.unsplit_from is not None
    if due.contains(stretch) or (is_unsplit and stretch.end == due.end):
        return run_command(bound, key)
    return redo_command(bound, stretch, key)


def _explained(runtime: Runtime, gaps: list[Gap], histories: dict[Key, History]) -> list[Gap]:
    """Each cause takes a query, so only the first failures get theirs."""

    def with_cause(gap: Gap) -> Gap:
        records = histories[gap.key].records
        record = next(one for one in records if one.state == "failed" and one.window.overlaps(gap.stretch))
        for attempt in runtime.ledger.reports.list_attempts(attempt_id=record.attempt_id) if record.attempt_id else ():
            return gap._replace(
                message=attempt.message or "Its run died.", run_id=attempt.run_id, attempt_id=attempt.id
            )
        return gap

    return [with_cause(gap) if gap.state == "failed" and n < _MOST_EXPLAINED else gap for n, gap in enumerate(gaps)]
