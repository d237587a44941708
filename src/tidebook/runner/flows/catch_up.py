"""The end of a plain run: running again what the run itself has made stale, so that nothing is left one run behind."""

from collections.abc import Iterator, Sequence

from tidebook.config.graph import in_order, order_by_needs
from tidebook.runner.flows.batch import BatchNode
from tidebook.runner.flows.nodes import GroupNode, JobNode, jobs_with_needs
from tidebook.runner.graph import table_graph
from tidebook.runner.results import Result
from tidebook.runner.run import Run
from tidebook.runner.stale_units import MAX_ROUNDS, may_catch_up


def catch_up(run: Run, parts: Sequence[BatchNode | GroupNode | JobNode]) -> Iterator[Result]:
    """Redo the stale units of the parts' jobs, writers first, until none is left.

    A job is looked at only if another that it reads or needs has run a unit since it began. A reader in a batch
    that has neither windows nor dates is always looked at, since no finished date is visited for its sake.
    """
    graph = table_graph(run.runtime)
    last_ran: dict[str, int] = {}
    """The place in `run.ended` at which each job last ran units."""
    counted, looked_at = 0, set[JobNode]()

    def is_behind(node: JobNode, batch: BatchNode | None) -> bool:
        nonlocal counted
        last_ran.update((one.name, n) for n, (_, one) in enumerate(run.ended[counted:], counted) if one.units)
        counted = len(run.ended)
        if batch and not node.has_dates and node not in looked_at and graph.inputs(node.name):
            return True
        if not last_ran:
            return False
        sources = {*node.bound.job.needs, *(writer.job for writer in graph.upstream(node.name))}
        if batch and node.affects_own_windows:
            sources.add(node.name)
        return any(last_ran.get(source, -1) >= node.began_at for source in sources)

    jobs = [(node, batch) for node, batch in dict(_jobs_in(parts)).items() if may_catch_up(node.bound)]
    if not any(is_behind(*job) for job in jobs):
        return
    members = [{node.name} for node, _ in jobs]
    jobs = [jobs[n] for n in in_order(graph.order(members, order_by_needs(run.runtime.project, members)))]
    for _ in range(MAX_ROUNDS):
        for node, batch in (job for job in jobs if not run.stopping and is_behind(*job)):
            node.began_at = len(run.ended)
            looked_at.add(node)
            for one in batch.jobs_to_catch_up(node) if batch else [node]:
                if result := one.redo_stale(run, None):
                    yield result


def _jobs_in(parts: Sequence[BatchNode | GroupNode | JobNode]) -> Iterator[tuple[JobNode, BatchNode | None]]:
    """The jobs that have run without failing, each with its batch."""
    for part in parts:
        if isinstance(part, BatchNode):
            yield from ((node, part) for node in part.all_jobs)
        else:
            yield from ((node, None) for node in jobs_with_needs(part) if node.result and node.result.status.ok)
