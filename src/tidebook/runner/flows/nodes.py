"""Jobs and groups as a tree of things to run, built before anything runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tidebook.config.flows import Entry, Group
from tidebook.config.graph import order_among
from tidebook.config.job import Job
from tidebook.ledger.runs import Status
from tidebook.planning.parameters import PARTIAL
from tidebook.runner.backfill import bind_earlier_params
from tidebook.runner.bound_job import BoundJob, RunOptions
from tidebook.runner.flows.recovery import after_failure
from tidebook.runner.job import Needs, run_job
from tidebook.runner.results import Result, combine
from tidebook.runner.run import Run
from tidebook.runner.runtime import Runtime
from tidebook.runner.steps import build_step, log_step_start, run_step


class Node(Protocol):
    @property
    def name(self) -> str: ...

    def jobs(self) -> Iterator[JobNode]:
        """Those that it lists, without the ones that they need."""

    def run(self, run: Run, parent_id: int | None, following: str) -> Result: ...


@dataclass(eq=False)
class JobNode:
    bound: BoundJob
    entry: Entry
    listed_needs: list[JobNode] = field(default_factory=list)
    """Needs that have a place of their own in what is being run."""
    pulled_needs: list[JobNode] = field(default_factory=list)
    """Needs that run only because this job does."""
    result: Result | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        return self.bound.job.name

    def jobs(self) -> Iterator[JobNode]:
        yield self

    def run(self, run: Run, parent_id: int | None, following: str) -> Result:
        """Once only, however many jobs need it."""
        with self._lock:
            if self.result:
                return replace(self.result, kind="entry", units=(), parts=())
            pulled = [need.run(run, parent_id, self.name) for need in self.pulled_needs]
            needs = [(need.bound, need.result) for need in (*self.pulled_needs, *self.listed_needs)]
            log_step_start(run, "job", self.name, self.bound.job.description, following)
            results = [self._run_and_recover(run, one, parent_id, needs) for one in bind_earlier_params(self.bound)]
            self.result = combine("entry", self.name, results) if results[1:] else results[0]
            return combine("entry", self.name, [*pulled, self.result]) if pulled else self.result

    def _run_and_recover(self, run: Run, bound: BoundJob, parent_id: int | None, needs: Needs) -> Result:
        result = run_job(run, bound, parent_id, needs)
        return after_failure(run, bound, self.entry, result, parent_id) if self.entry.on_failure else result


@dataclass(eq=False)
class GroupNode:
    name: str
    group: Group
    bound: BoundJob
    """Of no job. It gives the group's parameters, context and date."""
    members: Sequence[Node]

    def jobs(self) -> Iterator[JobNode]:
        return (job for member in self.members for job in member.jobs())

    def run(self, run: Run, parent_id: int | None, following: str) -> Result:
        log_step_start(run, "group", self.name, self.group.description, following)
        step = build_step("group", self.bound, parent_id=parent_id)
        return run_step(run, step, lambda step_id: self.run_members(run, "group", step_id))

    def run_members(self, run: Run, kind: str, step_id: int) -> Result:
        partial = self.bound.flag(PARTIAL) if PARTIAL in self.bound.values else self.group.partial
        before = order_among(run.runtime.project, self.group.jobs) if self.group.parallel > 1 else {}
        pending, results = list(range(len(self.members))), dict[int, Result]()
        turn = threading.Condition()

        def halted() -> bool:
            return run.stopping or any(not one.status.ok and (one.stops or not partial) for one in results.values())

        def take() -> int | None:
            with turn:
                while pending and not halted():
                    if (n := next((n for n in pending if before.get(n, set()) <= results.keys()), None)) is not None:
                        pending.remove(n)
                        return n
                    turn.wait(0.2)
            return None

        def work() -> None:
            while (n := take()) is not None:
                later = [m for m in pending if n in before[m]] if before else pending[:1]
                result = self.members[n].run(run, step_id, ", ".join(self.members[m].name for m in later))
                with turn:
                    results[n] = result
                    turn.notify_all()

        run.in_threads([work] * min(self.group.parallel, len(pending)))
        result = combine(kind, self.name, [results[n] for n in sorted(results)])
        result = replace(result, not_started=[self.members[n].name for n in pending])
        if pending and run.stopping:
            return replace(result, status=Status.ABORTED, message=result.message or run.stop_reason)
        if partial and result.status == Status.FAILED and not result.stops and _anything_succeeded(result):
            return replace(result, status=Status.WARNING)
        return result


def with_needs(node: GroupNode | JobNode) -> Iterator[JobNode]:
    """Its jobs, each after those that it pulls in."""
    for job in node.jobs():
        yield from (need for pulled in job.pulled_needs for need in with_needs(pulled))
        yield job


def _anything_succeeded(result: Result) -> bool:
    if result.kind == "job":
        return (result.status.ok and not result.waiting) or any(unit.status.ok for unit in result.units)
    return any(_anything_succeeded(part) for part in result.parts if not part.recovers)


def build(runtime: Runtime, entry: Entry, options: RunOptions, partial: bool = False) -> JobNode | GroupNode:
    """An outer entry's parameters hide an inner one's, as the invocation hides both."""
    options = replace(
        options, entry={**entry.params, **{name: v for name, v in options.entry.items() if v is not None}}
    )
    if entry.group is None:
        job = runtime.project.job(entry.job or "")
        return JobNode(BoundJob(runtime, job, options), entry)
    group = runtime.project.groups[entry.group]
    return group_node(runtime, entry.group, group.replace(partial=group.partial or partial), options)


def group_node(runtime: Runtime, name: str, group: Group, options: RunOptions) -> GroupNode:
    inner = replace(options, system={**options.system, "job_group": name}, origin=options.origin or name)
    members = [
        build(runtime, entry, replace(inner, position=(*options.position, n)), group.partial)
        for n, entry in enumerate(group.jobs)
    ]
    return GroupNode(name, group, BoundJob(runtime, Job().named(name), options), members)
