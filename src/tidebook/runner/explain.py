"""Parameters as they are shown and recorded: masked, with the layer that gave each value and the values it hides."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from tidebook.config.template_names import SYSTEM_PARAMETERS
from tidebook.errors import Failure
from tidebook.planning.parameters import SYSTEM
from tidebook.planning.units import Key
from tidebook.runner.bound_job import BoundJob
from tidebook.templates import Scope, Text

Explained: TypeAlias = dict[str, dict[str, Any]]


def explain_params(bound: BoundJob, scope: Scope, key: Key = (), names: Iterable[str] | None = None) -> Explained:
    """Describe the parameters in `names`, or else all that have a value, and the parts of `key`."""

    def shown(name: str, value: Text) -> str:
        if name in bound.credentials or value.ciphertexts or any(path[0] == "env" for path in value.names):
            return "***"
        with suppress(Failure):
            return scope.secrets.mask(value.render(scope))
        return scope.secrets.mask(value.source)

    explained: Explained = {}
    for name in bound.candidates if names is None else names:
        won, *hidden = bound.candidates[name]
        explained[name] = {"value": shown(name, won.value), "from": won.layer}
        if hides := [{"value": shown(name, value), "from": layer} for layer, value in hidden if layer != SYSTEM]:
            explained[name]["hides"] = hides
    for name, value in key:
        explained.setdefault(name, {"value": value, "from": "for_each" if name in bound.job.for_each else "key"})
    return explained


def explain_all_params(bound: BoundJob) -> Explained:
    """Describe every parameter, including those that have no value and those that differ from unit to unit."""
    explained = explain_params(bound, bound.scope)
    explained.setdefault("business_date", {"from": SYSTEM})["value"] = str(bound.scope.lookup("business_date"))
    for name, values in bound.job.for_each_values().items():
        explained.setdefault(name, {"value": list(values), "from": "for_each"})
    for name in ("job_instance_id", *bound.job.params, *bound.runtime.project.context):
        explained.setdefault(name, {"value": None, "from": SYSTEM if name in SYSTEM_PARAMETERS else None})
    return dict(sorted(explained.items()))
