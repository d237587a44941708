"""Checks of what one part of a project says of another.

These also run on a project that has other mistakes, so any value may be None.
"""

from collections.abc import Collection, Iterator

from tidebook.config.context import context_complaints
from tidebook.config.graph import graph_problems
from tidebook.config.model import Model, walk
from tidebook.config.names import RESERVED, SYSTEM_PARAMETERS, names_used, why_unknown
from tidebook.config.problems import Problem
from tidebook.config.project import Project
from tidebook.errors import UsageError, suggest
from tidebook.templates import Template


def reference_problems(project: Project) -> Iterator[Problem]:
    yield from graph_problems(project)
    for batch in project.batches.values():
        known = {"env", "window", *SYSTEM_PARAMETERS, *project.context, *batch.params}
        known.update(name for environment in project.environments.values() for name in environment.params)
        for at, part in walk(batch.stages):
            messages = (why_unknown(path, known) for path in part.names) if isinstance(part, Template) else ()
            yield from (Problem(at, message) for message in messages if message)
    connections = {"warehouse", *project.connections}
    connections.update(name for environment in project.environments.values() for name in environment.connections)
    for _, part in walk(project):
        name = getattr(part, "connection", None)
        if isinstance(part, Model) and isinstance(name, str) and name not in connections:
            yield Problem(part.at("connection"), f"There is no connection `{name}`.{suggest(name, connections)}")
    clusters = {*project.compute, *(name for layer in project.environments.values() for name in layer.compute)}
    for job in project.jobs.values():
        if job.compute and job.compute not in clusters:
            yield Problem(job.at("compute"), unknown_compute(job.compute, clusters))
    for name in project.context.keys() & RESERVED:
        yield Problem(project.at("context"), f"`{name}` is a system parameter. Choose another name.")
    for message in context_complaints([name for name in project.context if name not in RESERVED]):
        yield Problem(project.at("context"), message)
    for job in project.jobs.values():
        for name in job.for_each.keys() & RESERVED:
            yield Problem(job.at("for_each"), f"`{name}` is a system parameter. Choose another name.")
        defaults = {name: parameter.default for name, parameter in job.params.items() if parameter.default}
        try:
            names_used(defaults.values(), defaults)
        except UsageError as error:
            yield Problem(job.at("params"), str(error))


def unknown_compute(name: str, known: Collection[str]) -> str:
    return f"There is no compute `{name}`.{suggest(name, known) or ' Define it under the top-level key `compute`.'}"
