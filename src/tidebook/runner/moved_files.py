"""A file that is renamed is loaded as a new unit. Once that has succeeded, the unit of its old name is emptied."""

from collections.abc import Mapping

from tidebook.connectors.context import MOVED, Item
from tidebook.planning.units import Key, make_key
from tidebook.runner.bound_job import BoundJob


def moved_files(bound: BoundJob, listed: Mapping[Key, Item]) -> dict[Key, Item]:
    """The units whose file is no longer listed, and has been loaded again under a name that is."""
    runtime, job = bound.runtime, bound.job
    if not (job.lists_files and job.to and job.to.is_one_table and job.write_mode == "replace") or bound.full:
        return {}
    from tidebook.sources.files.arrival import variables

    # The watermark of such a unit is the identity of its file.
    identities = runtime.ledger.units.find_repeated_watermarks(runtime.environment, job.name)
    present = {(_without_file(key), identity): listed[key] for key, identity in identities.items() if key in listed}
    return {
        key: Item(key, {**new.variables, **variables(dict(key)["file"])}, MOVED)
        for key, identity in identities.items()
        if key not in listed and (new := present.get((_without_file(key), identity)))
    }


def _without_file(key: Key) -> Key:
    return make_key({name: value for name, value in key if name != "file"})
