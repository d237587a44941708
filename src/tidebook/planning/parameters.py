"""Which layer gives each parameter its value."""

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
"""Parameters that steer Tidebook itself. They never affect state."""


class Candidate(NamedTuple):
    layer: str
    value: Text


def resolve(
    project: Project, job: Job, environment: str, *, restored: Restored, invocation: Layer, entry: Layer, system: Layer
) -> dict[str, list[Candidate]]:
    """Each parameter's values, the one that wins first. Null and absent fall through, and an empty string does not."""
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


def parse_flag(name: str, text: str) -> bool:
    on, off = (("f",), ("i",)) if name == LOAD_TYPE else (("y", "true", "yes"), ("n", "false", "no"))
    if text.lower() not in (*on, *off, ""):
        raise UsageError(f"Parameter `{name}` cannot be `{text}`. Give {on[0].upper()} or {off[0].upper()}.")
    return text.lower() in on
