"""Where a unit's action is performed: on the runner's own thread, or on a Dask worker that the thread waits for."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from tidebook.actions import perform
from tidebook.config.compute import DaskCompute
from tidebook.connectors.context import ConnectorContext
from tidebook.errors import Failure, needs_extra
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.dask.placement import local_database
from tidebook.task import Outcome, Task

if TYPE_CHECKING:
    from tidebook.runner.dask.cluster import Cluster


def execute(task: Task) -> Outcome:
    if not isinstance(task.compute, DaskCompute) or local_database(task, task.job):
        return perform(task)
    cluster = _cluster(task, task.compute)
    from tidebook.runner.dask.dispatch import dispatch

    return dispatch(cluster, replace(task, crew=None))


def threads_for(bound: BoundJob) -> int:
    """This reaches the job's cluster, so one that is down fails the job before any attempt is counted."""
    if not isinstance(bound.compute, DaskCompute):
        return bound.threads
    context, database = bound.runtime.connector_context(bound.scope), None
    with suppress(Failure):  # an address may depend on the unit
        database = local_database(context, bound.job)
    if database:
        context.log.notice(
            f"{bound.job.name}: runs on the runner and not on Dask, because it uses the file {database}."
        )
        return bound.threads
    offered = _cluster(context, bound.compute).threads()
    return bound.chosen_threads or offered or bound.threads


def _cluster(context: ConnectorContext, config: DaskCompute) -> Cluster:
    with needs_extra("dask", "A Dask cluster"):
        from tidebook.runner.dask.cluster import Cluster

    address = config.dask.render(context.scope)
    name = ("dask", address, config.workers, config.threads)
    return context.resources.get(name, lambda: Cluster(address, config))
