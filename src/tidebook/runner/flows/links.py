"""Telling each job of a tree where its needs are, and pulling in those that have no place in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tidebook.config.flows import Entry
from tidebook.planning.units import ALWAYS, Window
from tidebook.runner.bound_job import BoundJob, RunOptions
from tidebook.runner.flows.nodes import JobNode, Node
from tidebook.runner.needs import agree
from tidebook.runner.runtime import Runtime


def link_needs(runtime: Runtime, nodes: Sequence[Node]) -> list[JobNode]:
    """Returns every job, each after those that it pulls in."""
    listed: dict[str, list[JobNode]] = {}
    for job in (job for node in nodes for job in node.jobs()):
        listed.setdefault(job.name, []).append(job)
    ordered: list[JobNode] = []
    for job in (job for node in nodes for job in node.jobs()):
        _link(runtime, job, listed, ordered)
    return ordered


def _link(runtime: Runtime, job: JobNode, listed: Mapping[str, list[JobNode]], ordered: list[JobNode]) -> None:
    bound = job.bound
    for need in bound.job.needs:
        entries = [node for node in listed.get(need, ()) if agree(node.bound, bound)]
        job.listed_needs += entries
        if entries:
            bound.upstream[need] = next((node for node in reversed(ordered) if node in entries), entries[0]).bound
        for upstream in [node.bound for node in entries] or [
            BoundJob(runtime, runtime.project.jobs[need], bound.options)
        ]:
            stretch = _needed(bound, upstream)
            # In a batch, a day may need a week that the need's own entry does only with the week's last day.
            reaches = (
                not stretch or stretch.start == stretch.end or not upstream.within or upstream.within.contains(stretch)
            )
            if not entries or not reaches:
                within = stretch if upstream.job.window else None
                options = replace(
                    upstream.options, redo=False, full=False, keys={}, only=None, repair=False, within=within
                )
                job.pulled_needs.append(_pulled(runtime, need, options, listed, ordered))
    ordered.append(job)


def _needed(bound: BoundJob, upstream: BoundJob) -> Window | None:
    """The stretch of a need that a call for some windows or a batch's date takes. None if the call is not limited."""
    asked = bound.options.batch_date if bound.unit_keys.is_dated else bound.within
    if not asked:
        return None
    whole = bound.timeline.widen(asked)
    if whole and whole.end <= bound.runtime.as_of:
        whole = whole.clip(Window(ALWAYS.start, upstream.timeline.due.end))
    return whole or Window(asked.start, asked.start)


def _pulled(
    runtime: Runtime, name: str, options: RunOptions, listed: Mapping[str, list[JobNode]], ordered: list[JobNode]
) -> JobNode:
    node = next((node for node in ordered if node.name == name and node.bound.options == options), None)
    if node is None:
        node = JobNode(BoundJob(runtime, runtime.project.jobs[name], options), Entry(job=name))
        _link(runtime, node, listed, ordered)
    return node
