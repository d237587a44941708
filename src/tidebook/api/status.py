"""Coverage: which of a job's units are done, and how to fill each gap."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from itertools import islice, pairwise
from typing import Literal, NamedTuple, TypeAlias

from tidebook.errors import Failure, UsageError
from tidebook.planning.history import History
from tidebook.planning.plan import Reason, Series, wants
from tidebook.planning.timeline import Timeline
from tidebook.planning.units import ALWAYS, Key, Window, gaps, join, touches
from tidebook.runner.advice import redo_command, run_command
from tidebook.runner.binding import Binding
from tidebook.runner.survey import Survey
from tidebook.times import Instant

State: TypeAlias = Literal["failed", "running", "missing", "stale", "in grace", "done"]

STRIP_CELLS = 60
WORST_FIRST: tuple[State, ...] = ("failed", "running", "missing", "stale", "in grace")
_STATES: dict[Reason, State] = {
    Reason.FAILED: "failed",
    Reason.RUNNING: "running",
    Reason.NEW: "missing",
    Reason.STALE: "stale",
    Reason.IN_GRACE: "in grace",
    Reason.OPEN: "in grace",
}
_MOST_EXPLAINED = 200

Coverage: TypeAlias = dict[Key, dict[State, list[Window]]]
"""For each key, the stretches that are not simply done. They do not overlap."""


class Gap(NamedTuple):
    stretch: Window
    key: Key
    """Empty if the gap is the same for every key."""
    state: State
    units: int
    command: str
    message: str | None
    run_id: int | None
    attempt_id: int | None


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

    @property
    def state(self) -> State:
        return "failed" if self.problem else next((state for state in WORST_FIRST if self.counts.get(state)), "done")


def job_status(binding: Binding, most_gaps: int | None = None) -> JobStatus:
    session, job = binding.session, binding.job
    survey = Survey(binding)
    histories = survey.histories_now()
    problem = session.ledger.reports.last_refusal(session.environment, job.name)
    try:
        series = survey.series(histories)
    except (Failure, UsageError) as error:
        problem, series = session.secrets.mask(str(error)), []
    others = _of_other_calls(binding, histories, {one.key for one in series})
    # A default value that has never been run is no gap in a job that is always called with other values.
    series = others if others and len(others) == len(histories) else series + others
    timeline = survey.rules.timeline
    extent, coverage = coverage_of(survey, series)
    counts = {
        state: sum(timeline.count(stretch) for states in coverage.values() for stretch in states[state])
        for state in WORST_FIRST
    }
    rows, last_success, succeeded = session.ledger.reports.totals(session.environment, job.name)
    on_grid = job.window is None or timeline.unsplit_from is None
    total = timeline.count(extent) * len(series) if on_grid else succeeded + counts["missing"]
    counts["done"] = max(0, total - sum(counts.values()))
    ends = [one.history.spans[-1].window.end for one in series if one.history.spans and job.window]
    return JobStatus(
        name=job.name,
        zone=binding.zone,
        extent=extent,
        counts=counts,
        strip=strip(timeline, extent, coverage),
        gaps=list(islice(_gaps(survey, coverage, histories), most_gaps)),
        coverage=coverage,
        rows=rows,
        last_success=last_success,
        watermark=max(ends, default=None),
        problem=problem,
    )


def status_or_problem(binding: Binding, most_gaps: int) -> JobStatus:
    """For a view of many jobs, which one job's unset variable must not take down."""
    try:
        return job_status(binding, most_gaps)
    except (Failure, UsageError) as error:
        return JobStatus(binding.job.name, binding.zone, problem=binding.session.secrets.mask(str(error)))


def _of_other_calls(binding: Binding, histories: dict[Key, History], current: set[Key]) -> list[Series]:
    """The keys that were done with other parameters, context or dates. Their gaps must be seen too."""
    return [
        Series(key, history, history.spans[-1].version if history.spans else None)
        for key, history in sorted(histories.items())
        if not current or not binding.identity.is_own(key)
    ]


def coverage_of(survey: Survey, series: list[Series]) -> tuple[Window, Coverage]:
    """From the earliest window on record, so that what has slid out of a relative `start` stays in sight."""
    timeline = survey.rules.timeline
    starts = [span.window.start for one in series for span in one.history.spans[:1]]
    starts += [record.window.start for one in series for record in one.history.records[:1]]
    failed_ends = [r.window.end for one in series for r in one.history.records if r.state != "done"]
    seen = Window(min([timeline.due.start, *starts]), max([timeline.due.end, *failed_ends]))
    extent = timeline.widen(seen) or Window(timeline.due.start, timeline.due.start)
    rules = replace(survey.rules, within=extent)
    coverage: Coverage = {}
    for one in series:
        wanted: dict[State, list[Window]] = defaultdict(list)
        for want in wants(one, rules):
            if want.reason in _STATES and (whole := timeline.widen(want.stretch)):
                wanted[_STATES[want.reason]].append(whole)
        taken: list[Window] = []
        coverage[one.key] = {}
        for state in WORST_FIRST:
            coverage[one.key][state] = gaps(extent, [*gaps(extent, wanted[state]), *taken]) if wanted[state] else []
            taken += coverage[one.key][state]
    return extent, coverage


def strip(timeline: Timeline, extent: Window, coverage: Coverage) -> list[State]:
    """A cell for each window, or for each key if there are no windows. Past the strip's width, the worst shows."""
    if extent == ALWAYS:
        states = [next((s for s in WORST_FIRST if found[s]), "done") for _, found in sorted(coverage.items())]
        cuts = [
            len(states) * n // min(len(states), STRIP_CELLS) for n in range(min(len(states), STRIP_CELLS) + 1) if states
        ]
        return [next((s for s in WORST_FIRST if s in states[a:b]), "done") for a, b in pairwise(cuts)]
    if timeline.count(extent) <= STRIP_CELLS and timeline.unsplit_from is None:
        cells = list(timeline.windows(extent))
    else:
        edges = (extent.start + (extent.end - extent.start) * n // STRIP_CELLS for n in range(STRIP_CELLS + 1))
        cells = [Window(start, end) for start, end in pairwise(edges) if start < end]
    stretches = {state: join(s for found in coverage.values() for s in found[state]) for state in WORST_FIRST}
    return [next((state for state in WORST_FIRST if touches(stretches[state], cell)), "done") for cell in cells]


def _gaps(survey: Survey, coverage: Coverage, histories: dict[Key, History]) -> Iterator[Gap]:
    binding, timeline = survey.binding, survey.rules.timeline
    keys_of: dict[tuple[State, Window], list[Key]] = defaultdict(list)
    for key, found in coverage.items():
        for state in ("failed", "missing", "stale"):
            for stretch in found[state]:
                keys_of[state, stretch].append(key)
    explained = 0
    for (state, stretch), keys in sorted(
        keys_of.items(), key=lambda entry: (WORST_FIRST.index(entry[0][0]), entry[0][1])
    ):
        own = all(binding.identity.is_own(key) for key in keys)
        together = own and len(keys) == len(coverage) and ((len(keys) > 1 and state != "failed") or not keys[0])
        for key in [()] if together else keys:
            cause = None
            if state == "failed" and (explained := explained + 1) <= _MOST_EXPLAINED:
                record = next(r for r in histories[key].records if r.state == "failed" and r.window.overlaps(stretch))
                cause = next(iter(survey.session.ledger.reports.attempts(attempt_id=record.attempt_id or -1)), None)
            by_run = state != "failed" and stretch.end == timeline.due.end and stretch.start >= timeline.due.start
            by_run |= stretch.end == timeline.due.end and timeline.unsplit_from is not None
            command = run_command(binding, key) if by_run else redo_command(binding, stretch, key)
            units = timeline.count(stretch) * (len(keys) if together else 1)
            message = (cause.message or "Its run died.") if cause else None
            yield Gap(
                stretch, key, state, units, command, message, *((cause.run_id, cause.id) if cause else (None, None))
            )
