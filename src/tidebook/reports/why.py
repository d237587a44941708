"""The `why` report: the state of a job's units, followed upstream to its cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tidebook.ledger.builds import Build
from tidebook.planning.fingerprint import Basis
from tidebook.planning.marks import CAUSES, Kind
from tidebook.planning.plan import Reason
from tidebook.planning.units import ALWAYS, Key, Unit, Window, merge_windows, overlaps_any
from tidebook.reports.serializers import serialize_time
from tidebook.reports.unit_states import JobStates, State, Stretch
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.earlier_settings import is_restorable
from tidebook.runner.graph import table_graph
from tidebook.runner.needs import RelatedKeys
from tidebook.runner.planner import JobPlanner
from tidebook.runner.staleness import verdicts_within
from tidebook.sources.files.manifest import FileManifest
from tidebook.times import Instant, iso

_FOLLOWED = 20
"""How many of the job's own ranges are followed upstream."""
_FEW = 3
"""How many ranges of an upstream job are shown, and how many keys in one state get a line each."""
_PENDING: tuple[State, ...] = ("failed", "waiting", "running", "due", "stale")


@dataclass(frozen=True)
class Built:
    """How a unit was last built."""

    label: str
    at: str
    run_id: int | None
    """None if the ledger no longer has the attempt. So is `reason`."""
    reason: str | None
    rows: int | None
    params: dict[str, str | None]
    rows_read: dict[str, int]
    files: list[str]


@dataclass(frozen=True)
class Explanation:
    """Adjacent units that are in one state for one reason."""

    job: str
    label: str
    start: str | None
    end: str | None
    key: dict[str, str]
    """What the keys of the units have in common."""
    units: int
    state: State
    reason: str
    remedies: list[str]
    """The commands and settings that change the state."""
    built: Built | None = None
    """The one that was built last."""
    changed_at: str | None = None
    """When its result changed, if that is why it is listed upstream of another."""
    upstream: list["Explanation"] = field(default_factory=list)
    more_upstream: int = 0
    """How many ranges were left out of `upstream`."""


@dataclass(frozen=True)
class Why:
    """The answer for one job."""

    job: str
    ranges: list[Explanation]
    notes: dict[str, list[str]]
    """What holds for a whole job, by the name of the job or of one upstream."""


def why(bound: BoundJob) -> Why:
    """Explain a job's units: those of the business date if one is given, and otherwise all."""
    JobPlanner(bound).check_options()
    if bound.within:
        JobPlanner(bound).describe_range()  # refuses a date that has no window
    return _Explainer(bound).explain()


class _Explainer:
    def __init__(self, bound: BoundJob) -> None:
        self._bound, self._runtime, self._environment = bound, bound.runtime, bound.runtime.environment
        self._states = {bound.job.name: JobStates(bound)}
        self._shown: dict[str, None] = {}
        """The jobs that appear upstream."""
        self._known: dict[tuple[str, tuple[Stretch, ...], bool], Explanation] = {}

    def explain(self) -> Why:
        bound, name = self._bound, self._bound.job.name
        job, has_date = self._states[name], "business_date" in bound.options.invocation
        stretches, unit_keys = job.stretches(bound.within or ALWAYS), bound.unit_keys
        asked = {pair for pair in unit_keys.fixed.items() if pair[0] in bound.options.invocation}
        groups = _group(one for one in stretches if asked <= {*one.key})
        # An overview does not follow what is done. The latest ranges matter most.
        is_overview = not has_date and sum(self._count(job, group) for group in groups) > 1
        followed = {*[group for group in groups if not is_overview or group[0].state != "done"][-_FOLLOWED:]}
        ranges = [self._follow(job, group, ()) if group in followed else self._describe(job, group) for group in groups]
        notes = {name: job.notes()} | {other: self._states[other].notes() for other in self._shown}
        if has_date and not (bound.job.window or unit_keys.is_dated):
            notes[name].append("It has no window, so the date makes no difference.")
        return Why(name, ranges, {name: found for name, found in notes.items() if found})

    # One range

    def _describe(self, job: JobStates, group: Sequence[Stretch]) -> Explanation:
        first, zone = group[0], job.bound.zone
        common = tuple(pair for pair in first.key if all(pair in one.key for one in group))
        start, end = (serialize_time(None if first.window == ALWAYS else edge, zone) for edge in first.window)
        builds = self._builds(job, group) if first.state != "due" else []
        return Explanation(
            job=job.job.name,
            label=Unit(job.job.name, common, first.window).describe(zone),
            start=start,
            end=end,
            key=dict(common),
            units=self._count(job, group),
            state=first.state,
            reason=self._runtime.secrets.mask(first.reason),
            remedies=list(job.remedies(first, common)),
            built=self._built(job, builds[-1]) if builds else None,
        )

    def _count(self, job: JobStates, group: Sequence[Stretch]) -> int:
        return job.bound.timeline.count(group[0].window) * len(group)

    def _builds(self, job: JobStates, group: Sequence[Stretch]) -> list[Build]:
        keys = {one.key for one in group}
        found = self._runtime.ledger.builds.list_builds(self._environment, job.job.name, group[0].window)
        return [build for build in found if build.unit.key in keys]

    def _built(self, job: JobStates, build: Build) -> Built:
        successes = self._runtime.ledger.builds.list_successes(self._environment, build.unit)
        attempt = next((one for one in successes if one.token == build.token), None)
        manifest = FileManifest.from_json(build.watermark) if job.job.file_source and job.job.window else None
        read = job.tracked.rows_read.get(build.unit) if job.tracked else None
        # The counts are updated when a change is found, so those of a unit that has marks may be newer than its rows.
        verdicts = verdicts_within(job.verdicts, build.unit)
        is_marked = any(one.has(*CAUSES, Kind.GONE, Kind.UNTRACKED) for one in verdicts)
        return Built(
            label=build.unit.describe(job.bound.zone),
            at=iso(build.began_at, job.bound.zone),
            run_id=attempt.run_id if attempt else None,
            reason=attempt.reason if attempt else None,
            rows=build.rows,
            params={name: self._shown_value(value) for name, value in Basis.parse(build.basis).params.items()},
            rows_read=read.by_table if read and (not is_marked or read.measured_at <= build.began_at) else {},
            files=list(manifest.files) if manifest else [],
        )

    def _shown_value(self, value: str | None) -> str | None:
        return value and (self._runtime.secrets.mask(value) if is_restorable(value) or "${" in value else "***")

    # Upstream

    def _follow(
        self, job: JobStates, group: tuple[Stretch, ...], path: tuple[str, ...], *, has_changed: bool = False
    ) -> Explanation:
        """Describe a range with what lies upstream of it. A range that comes up again is not followed again."""
        name, state = job.job.name, group[0].state
        if known := self._known.get((name, group, has_changed)):
            return replace(known, upstream=[], more_upstream=0)
        described, builds, path = self._describe(job, group), self._builds(job, group), (*path, name)
        changes = self._time_of_cause(state, builds)
        upstream, more = list[Explanation](), 0
        for other in self._upstream_jobs(job, path) if state not in ("skipped", "not due") else ():
            changed = self._changed(job, group, other, changes) if changes else []
            related = [] if has_changed else self._related(job, group, other)
            is_shown = state in ("done", "in grace") and not changes
            groups = _group(one for one in related if is_shown or one.state in _PENDING)
            groups.sort(key=lambda one: one[0].state not in ("failed", "waiting"))
            found = [self._follow(other, one, path) for one in groups[:_FEW]]
            for one, at in changed[:_FEW]:
                explained = self._follow(other, one, path, has_changed=True)
                found.append(replace(explained, changed_at=iso(at, other.bound.zone)))
            upstream, more = upstream + found, more + len(groups[_FEW:]) + len(changed[_FEW:])
            self._shown.update(dict.fromkeys(one.job for one in found))
        described = replace(described, upstream=upstream, more_upstream=more)
        blocking = (one.job for one in upstream if one.state in ("failed", "waiting") or self._cannot_run(one))
        if state in ("due", "stale") and (need := next((one for one in blocking if one in job.job.needs), None)):
            described = replace(described, state="waiting", reason=f"it needs `{need}`, which is not done", remedies=[])
        self._known[name, group, has_changed] = described
        return described

    def _cannot_run(self, one: Explanation) -> bool:
        return one.state in _PENDING and bool(self._states[one.job].status.problem)

    def _time_of_cause(self, state: State, builds: Sequence[Build]) -> Window | None:
        """The time in which an upstream change explains a range: since it was built, or before it was last redone."""
        if builds and state in ("stale", "frozen", "outdated"):
            return Window(builds[0].began_at, ALWAYS.end)
        if builds and state == "done":
            successes = self._runtime.ledger.builds.list_successes(self._environment, builds[-1].unit)
            if successes[1:] and successes[0].reason == Reason.STALE:
                return Window(successes[1].started_at, successes[0].started_at)
        return None

    def _upstream_jobs(self, job: JobStates, path: tuple[str, ...]) -> Iterator[JobStates]:
        inputs = table_graph(self._runtime).inputs(job.job.name)
        for name in dict.fromkeys((*job.job.needs, *(writer.job for one in inputs for writer in one.writers))):
            if name not in path:
                if name not in self._states:
                    self._states[name] = JobStates(job.bound.bind_other(name))
                yield self._states[name]

    def _related(self, job: JobStates, group: Sequence[Stretch], other: JobStates) -> list[Stretch]:
        """The ranges of an upstream job that have the time and the keys of a range."""
        times = merge_windows(job.bound.unit_keys.time_of(one.key, one.window) for one in group)
        by_key = defaultdict(list)
        for one in other.stretches(Window(times[0].start, times[-1].end)):
            by_key[one.key].append(one)
        related = RelatedKeys(other.bound, job.bound, by_key)
        return sorted({found for one in group for found in related[one.key] if found.state != "not due"})

    def _changed(
        self, job: JobStates, group: Sequence[Stretch], other: JobStates, when: Window
    ) -> list[tuple[tuple[Stretch, ...], Instant]]:
        """The ranges of an upstream job whose result changed in a time, each with when it did.

        The latest come first. If any has the range's own time, the others are left out.
        """
        builds = self._runtime.ledger.builds.list_builds(self._environment, other.job.name, ALWAYS, when.start)
        by_key: dict[Key, list[Build]] = defaultdict(list)
        for build in (build for build in builds if build.changed_at < when.end):
            by_key[build.unit.key].append(build)
        related = RelatedKeys(other.bound, job.bound, by_key)
        builds = [*{build for one in group for build in related[one.key]}]
        times = merge_windows(job.bound.unit_keys.time_of(one.key, one.window) for one in group)
        builds = [one for one in builds if overlaps_any(times, one.unit.window)] or builds
        found = []
        for key in {build.unit.key for build in builds}:
            own = [build for build in builds if build.unit.key == key]
            for window in merge_windows(build.unit.window for build in own):
                at = max(build.changed_at for build in own if window.overlaps(build.unit.window))
                found.append(((Stretch(key, window, "done"),), at))
        return sorted(found, key=lambda pair: -pair[1])


def _group(stretches: Iterable[Stretch]) -> list[tuple[Stretch, ...]]:
    """Put the keys that have the same range in the same state together, if there are more than a few."""
    alike: dict[Stretch, list[Stretch]] = defaultdict(list)
    for one in stretches:
        alike[one._replace(key=())].append(one)
    return [group for found in alike.values() for group in ([(*found,)] if found[_FEW:] else zip(found))]
