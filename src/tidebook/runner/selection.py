"""Turning the names on a command line into the jobs, groups and batches to run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tidebook.config.flows import Entry
from tidebook.config.graph import batch_entries, entries, jobs_in, order_among
from tidebook.config.inferred_needs import readers_and_loaders
from tidebook.config.project import Project
from tidebook.errors import Failure, UsageError, suggest
from tidebook.planning.parameters import LOAD_TYPE
from tidebook.planning.plan import Planned
from tidebook.runner.alerts import queue_alerts, send_alerts
from tidebook.runner.backfill import bind_earlier_params, record_backfill
from tidebook.runner.bound_job import BoundJob, RunOptions
from tidebook.runner.flows.batch import BatchNode
from tidebook.runner.flows.nodes import GroupNode, JobNode, build_node, link_needs
from tidebook.runner.flows.recovery import bind_recovery_job
from tidebook.runner.planner import JobPlanner
from tidebook.runner.refresh import refresh_marks
from tidebook.runner.results import Result, combine
from tidebook.runner.run import Run
from tidebook.runner.runtime import Runtime
from tidebook.templates import Text


class Selection:
    """The jobs, groups and batches that one command runs, in order.

    No names means everything. Batches run first. A failure in one name does not stop the others.
    """

    def __init__(self, runtime: Runtime, names: Sequence[str], options: RunOptions) -> None:
        project, self.options = runtime.project, options
        if not all(isinstance(name, str) for name in names):
            raise UsageError('Give each name as an argument of its own, as in `run("a", "b")` or `run(*names)`.')
        self.names = list(dict.fromkeys(names or _top_level_names(project)))
        for name in self.names:
            if name not in project.names:
                raise UsageError(f"There is no job, group or batch `{name}`.{suggest(name, project.names)}")
        for name in project.batches.keys() & self.names if options.full else ():
            raise UsageError(f"--full does not apply to batch `{name}`. Use `backfill`, or rebuild its loads by name.")
        # For jobs that are not named themselves, `--full` applies only to loads. A command would repeat its history.
        shared = (
            replace(options, full=False, invocation={**options.invocation, LOAD_TYPE: Text("F")})
            if options.full
            else options
        )
        self.batches = [BatchNode(runtime, name, shared) for name in _order_batches(project, self.names)]
        known = {stage for node in self.batches for stage in node.batch.stage_names}
        for stage in options.stages:
            if stage not in known:
                raise UsageError(f"There is no stage `{stage}` in what is being run.{suggest(stage, known)}")
        listed = [Entry(job=n) if n in project.jobs else Entry(group=n) for n in self.names if n not in project.batches]
        self.nodes: list[JobNode | GroupNode] = [
            build_node(runtime, entry, options if entry.job in names else shared)
            for entry in _order_entries(project, listed, by_tables=not names)
        ]
        if options.group:
            self.nodes = [*_bind_as_in_group(runtime, self.names, options)]
        self.loose_jobs = link_needs(runtime, self.nodes)
        """The jobs outside the batches."""

    def jobs(self) -> list[JobNode]:
        """Every job, including those that are pulled in by `needs`, in an order in which they can run."""
        return [*(job for batch in self.batches for job in batch.all_jobs), *self.loose_jobs]

    def bound_jobs(self) -> list[BoundJob]:
        return [job.bound for job in self.jobs()]

    def auxiliary_jobs(self) -> Iterator[BoundJob]:
        """The recovery jobs, and the empty jobs that carry each batch's parameters. They must be checked too."""
        for job in (job for job in self.jobs() if job.entry.on_failure):
            yield from (bind_recovery_job(bound, job.entry, ()) for bound in bind_earlier_params(job.bound))
        yield from (batch.bound for batch in self.batches)

    def listed(self) -> list[BoundJob]:
        """Each job that the names stand for, once, without those that are pulled in by `needs`."""
        found: dict[str, BoundJob] = {}
        for job in (job for node in (*self.batches, *self.nodes) for job in node.jobs()):
            found.setdefault(job.name, job.bound)
        return list(found.values())

    def distinct_jobs(self) -> list[BoundJob]:
        """Each job once, including those that are pulled in by `needs`."""
        return list({bound.job.name: bound for bound in (*self.bound_jobs(), *self.listed())}.values())

    def plan(self) -> list[Planned]:
        """The units that a run would do."""
        for bound in self.distinct_jobs():
            with suppress(Failure):  # The plan then comes from the ledger alone.
                refresh_marks(JobPlanner(bound))
        bound_jobs = (one for bound in self._planned_jobs() for one in bind_earlier_params(bound))
        return list(dict.fromkeys(one for bound in bound_jobs for one in JobPlanner(bound).preview_plan()))

    def _planned_jobs(self) -> list[BoundJob]:
        """The jobs to plan, with those of a batch once for each date."""
        in_batches = (job for batch in self.batches for job in batch.planned_jobs())
        return [job.bound for job in (*in_batches, *self.loose_jobs)]

    def run(self, run: Run) -> Result:
        """Run everything, and then send the alerts."""
        if self.options.redo:
            record_backfill(run, self._planned_jobs())
        nodes = (*self.batches, *self.nodes)
        following = [*(node.name for node in nodes[1:]), ""]
        parts = [node.run(run, None, then) for node, then in zip(nodes, following, strict=False)]
        queue_alerts(run.runtime, run.id, run.ended)
        if not run.stop.reason:
            send_alerts(run.runtime)
        return combine("run", " ".join(self.names), parts)


def _bind_as_in_group(runtime: Runtime, names: list[str], options: RunOptions) -> Iterator[JobNode]:
    """`--group`: the named job, once for each distinct set of parameters that the group or batch gives it."""
    if len(names) != 1 or names[0] not in runtime.project.jobs:
        raise UsageError("--group needs the name of exactly one job.")
    seen = []
    for listed in Selection(runtime, [options.group or ""], RunOptions(invocation=options.invocation)).bound_jobs():
        if listed.job.name == names[0]:
            as_listed = {name: getattr(listed.options, name) for name in ("entry", "system", "origin", "zone")}
            bound = BoundJob(runtime, listed.job, replace(options, group=None, **as_listed))
            if (used := {name: value for name, value in bound.values.items() if name in bound.used}) not in seen:
                seen.append(used)
                yield JobNode(bound, Entry(job=names[0]))
    if not seen:
        raise UsageError(f"Job `{names[0]}` is not in `{options.group}`.")


def _top_level_names(project: Project) -> list[str]:
    """The jobs, groups and batches that are not part of another."""
    inner = [*entries(project), *(entry for batch in project.batches.values() for entry in batch_entries(batch))]
    held = {name for entry in inner for name in (entry.job, entry.group, entry.on_failure)}
    return [name for name in project.names if name not in held]


def _order_entries(project: Project, listed: list[Entry], *, by_tables: bool) -> list[Entry]:
    """Keep the listed order, but put each entry after those that it needs or, with `by_tables`, reads from."""
    before, order = order_among(project, listed), dict[int, None]()
    places = {job: n for n, entry in enumerate(listed) for job in jobs_in(project, entry)} if by_tables else {}
    for reader, loader in readers_and_loaders(project, [project.jobs[name] for name in places]):
        if places[reader] not in _with_predecessors(places[loader], before):
            before[places[reader]].add(places[loader])

    def visit(n: int, via: frozenset[int]) -> None:
        for m in sorted(before[n] - via - order.keys()):
            visit(m, via | {n})
        order.setdefault(n)

    for n in before:
        visit(n, frozenset())
    return [listed[n] for n in order]


def _with_predecessors(entry: int, before: dict[int, set[int]]) -> set[int]:
    """The entry and all that must come before it."""
    found, new = set[int](), {entry}
    while new:
        found |= new
        new = {m for n in new for m in before[n]} - found
    return found


def _order_batches(project: Project, names: list[str]) -> list[str]:
    """Put each batch after those that it waits for. If they wait for each other, keep the listed order."""
    names = [name for name in names if name in project.batches]
    waits = {
        name: {awaited.batch for stage in project.batches[name].stages for awaited in stage.wait_for} - {name}
        for name in names
    }
    with suppress(CycleError):
        return [name for name in TopologicalSorter(waits).static_order() if name in names]
    return names
