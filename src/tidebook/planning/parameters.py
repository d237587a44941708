"""Resolving parameters: which layer, such as the command line or a job's default, gives each its value."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from tidebook.config.job import Job
from tidebook.config.project import Project
from tidebook.errors import UsageError
from tidebook.templates import Text

Layer: TypeAlias = Mapping[str, Text | None]

Restored: TypeAlias = Mapping[str, str | None]
"""Values that a backfill takes from an earlier run. None where a parameter had none."""

EARLIER = "earlier run"
INVOCATION = "invocation"
ENTRY = "group entry"
SYSTEM = "system"

COMPUTE = "compute"
ALIASES = {"guzzle.spark.name": COMPUTE}
PARTIAL = "guzzle.job_group.partial"
RESUME = "guzzle.stage.resume"
LOAD_TYPE = "guzzle.ingestion.load_type"
THREADS = "guzzle.batchpipeline.threads"
CONTROLS = (COMPUTE, PARTIAL, RESUME, LOAD_TYPE, THREADS, "hive.storage_format")
"""Parameters that control Tidebook itself. They are never part of a key or a basis."""


class Candidate(NamedTuple):
    """A value that one layer gives a parameter."""

    layer: str
    value: Text


def resolve(
    project: Project, job: Job, environment: str, *, restored: Restored, invocation: Layer, entry: Layer, system: Layer
) -> dict[str, list[Candidate]]:
    """Each parameter's candidate values, in order of precedence.

    A null or absent value falls through to the next layer. An empty string does not.
    """
    layers = {
        EARLIER: {name: Text.literal(value) for name, value in restored.items() if value is not None},
        INVOCATION: invocation,
        "environment": project.environment(environment).params,
        ENTRY: entry,
        "job default": {name: parameter.default for name, parameter in job.params.items()},
        "project default": project.context,
        "job": {COMPUTE: Text.literal(job.compute) if job.compute else None},
        SYSTEM: system,
    }
    candidates: dict[str, list[Candidate]] = {}
    for layer, values in layers.items():
        for name, value in values.items():
            if value is not None and restored.get(name, "") is not None:
                candidates.setdefault(ALIASES.get(name, name), []).append(Candidate(layer, value))
    for name in project.context.keys() & candidates.keys():
        # A context column says what the data is about, which a group entry knows better than an environment.
        candidates[name].sort(key=lambda offer: {INVOCATION: 0, ENTRY: 1}.get(offer.layer, 2))
    return candidates


def describe_value(name: str, value: str | None) -> str:
    """A parameter and its value, as messages show them."""
    return f"no `{name}`" if value is None else f"{name}={value}"


def parse_flag(name: str, text: str) -> bool:
    """The value of a Y/N parameter, or for the load type, whether it is F (full) and not I (incremental)."""
    on, off = (("f",), ("i",)) if name == LOAD_TYPE else (("y", "true", "yes"), ("n", "false", "no"))
    if text.lower() not in (*on, *off, ""):
        raise UsageError(f"Parameter `{name}` cannot be `{text}`. Give {on[0].upper()} or {off[0].upper()}.")
    return text.lower() in on
