"""The shape of groups and batches, and what a run of them asks for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from tidebook.api import documents
from tidebook.api.outputs import Output, outputs_of
from tidebook.api.run_detail import Step, find_run, steps_of
from tidebook.config.graph import jobs_named, order_among
from tidebook.config.references import SYSTEM_PARAMETERS, declared_parameters, unknown_roots
from tidebook.ledger.runs import Status
from tidebook.planning.parameters import INVOCATION
from tidebook.runner.binding import Binding
from tidebook.runner.explain import explain
from tidebook.runner.session import Session
from tidebook.runner.work import Work

if TYPE_CHECKING:
    from tidebook.api.project import Project


@dataclass(frozen=True)
class FlowSummary:
    kind: str
    name: str
    description: str
    parts: list[str]
    """A group's jobs, or a batch's stages."""
    last_run: documents.Run | None
    last_status: Status | None
    """Its own within that run."""


@dataclass(frozen=True)
class Node:
    name: str
    module: str
    """A job's action, or `group`."""
    on_failure: str | None
    after: list[int]
    """The positions of the nodes that it follows."""
    level: int
    """How many nodes lie on the longest way to it."""
    status: Status | None
    """In the group's latest run."""


@dataclass(frozen=True)
class GroupGraph(FlowSummary):
    parallel: int
    nodes: list[Node]
    steps: list[Step]
    """Of its latest run."""


@dataclass(frozen=True)
class Prompt:
    name: str
    is_context: bool
    defaults: list[str]
    """What it is if none is given. Jobs may differ, and secrets are masked."""


def flow_summaries(session: Session) -> list[FlowSummary]:
    return [_summary(session, name) for name in (*session.project.groups, *session.project.batches)]


def _summary(session: Session, name: str) -> FlowSummary:
    project, batch = session.project, session.project.batches.get(name)
    kind, parts = ("batch", batch.stage_names) if batch else ("group", jobs_named(project, name))
    description = (batch or project.groups[name]).description
    if (step := session.ledger.browse.last_step(session.environment, kind, name)) is None:
        return FlowSummary(kind, name, description, parts, None, None)
    run = find_run(session, step.run_id)
    status = run.status if step.status == Status.RUNNING else Status(step.status)
    return FlowSummary(kind, name, description, parts, documents.of_run(run, project), status)


def group_graph(session: Session, name: str) -> GroupGraph:
    project, summary = session.project, _summary(session, name)
    group = project.groups[name]
    before = order_among(project, group.jobs)
    # Each edge that a longer way implies is left out.
    after = {n: earlier.difference(*(before[m] for m in earlier)) for n, earlier in before.items()}
    if group.parallel == 1:
        after = {n: {n - 1} if n else set() for n in before}
    levels: dict[int, int] = {}
    for n in TopologicalSorter(after).static_order():
        levels[n] = max((levels[m] + 1 for m in after[n]), default=0)
    steps = steps_of(session, find_run(session, summary.last_run.id)) if summary.last_run else []
    statuses = {step.name: step.status for step in steps}
    nodes = [
        Node(
            name=(member := entry.job or entry.group or ""),
            module=project.jobs[member].action if entry.job else "group",
            on_failure=entry.on_failure,
            after=sorted(after[n]),
            level=levels[n],
            status=statuses.get(member),
        )
        for n, entry in enumerate(group.jobs)
    ]
    return GroupGraph(**vars(summary), parallel=group.parallel, nodes=nodes, steps=steps)


def outputs(project: Project, group: str) -> list[Output]:
    with project.session() as session:
        return outputs_of(Work(session, [group], project.call()).bindings())


def prompts(project: Project, name: str) -> list[Prompt]:
    config = project.config
    defaults: dict[str, dict[str, None]] = {column: {} for column in config.context}
    with project.session() as session:
        for binding in Work(session, [name], project.call()).bindings():
            job, explained = binding.job, explain(binding, binding.scope)
            taken = {*config.context, *job.params, *(declared_parameters(config, job) & binding.mentioned)}
            for parameter in sorted((taken | unknown_roots(config, job)) - {*SYSTEM_PARAMETERS, *job.for_each}):
                values = [explained[parameter]["value"]] if parameter in explained else []
                defaults.setdefault(parameter, {}).update(dict.fromkeys(values))
    return [Prompt(parameter, parameter in config.context, list(values)) for parameter, values in defaults.items()]


def usual_params(binding: Binding) -> dict[str, str]:
    """Only constants that are no secrets, since a call's parameters are not templates."""
    project, session = binding.session.project, binding.session
    scheduled = [
        schedule.params_of(item)
        for schedule in project.schedules.values()
        for item in schedule.run
        if binding.job.name in jobs_named(project, item.name) and schedule.environment in (None, session.environment)
    ]
    if len(scheduled) == 1:
        binding = Binding(session, binding.job, replace(binding.call, invocation=scheduled[0]))
    return {
        name: one["value"]
        for name, one in explain(binding, binding.scope).items()
        if one["from"] in (INVOCATION, "group entry") and binding.values[name].source == one["value"]
    }
