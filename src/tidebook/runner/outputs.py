"""`${job.output}`: the tables of the components that a job needs."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, cast

from tidebook.config.components import output_name, outputs_of, outputs_used, session_outputs
from tidebook.planning.units import ALWAYS, Unit, Window, make_key
from tidebook.templates import Lazy, Scope, Time, Value, to_text

if TYPE_CHECKING:
    from tidebook.runner.bound_job import BoundJob

IN_SESSION = "session "


def output_variables(bound: BoundJob) -> dict[str, Lazy]:
    used = outputs_used(bound.runtime.project, bound.job)
    return {producer: Lazy(partial(_outputs, bound, producer)) for producer, _ in used}


def _outputs(bound: BoundJob, name: str, scope: Scope) -> Value:
    """Those of the producer's unit for the same window and keys, named with the producer's own parameters."""
    job = bound.runtime.project.jobs[name]
    producer = bound.upstream.get(name) or type(bound)(bound.runtime, job, bound.options)
    key = make_key({**producer.identity.fixed_key, **{each: to_text(scope.lookup(each)) for each in job.for_each}})
    edges = cast(dict[str, Time], scope.lookup("window")) if job.window else None
    unit = Unit(name, key, Window(edges["start"].instant, edges["end"].instant) if edges else ALWAYS)
    return {output: output_name(job, output, unit.id, producer.unit_scope(unit, {})) for output in outputs_of(job)}


def session_version(bound: BoundJob) -> str | None:
    """A session table goes with its run. So its units get a version that no other run has, and are stale for those."""
    if not bound.options.session or not session_outputs(bound.runtime.project, bound.job):
        return None
    return bound.runtime.resources.get("session version", lambda: IN_SESSION + os.urandom(8).hex())
