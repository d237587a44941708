"""Choosing the writer for a `files` destination, and the folder that its manifests lie in."""

from tidebook.config.files import FileDestination
from tidebook.config.formats import format_of
from tidebook.config.names import declared_parameters
from tidebook.connectors.protocol import Destination
from tidebook.destinations.files.plain import FileWriter
from tidebook.errors import Failure, suggest
from tidebook.stores.locate import locate
from tidebook.task import Site
from tidebook.templates import Scope, to_text

_STORAGE_FORMAT = "hive.storage_format"
_HIVE_FORMATS = {name: name for name in ("parquet", "orc", "delta", "csv", "tsv", "jsonl")} | {
    "textfile": "csv",
    "json": "jsonl",
    "jsonfile": "jsonl",
}


def open_writer(site: Site, config: FileDestination) -> Destination:
    format = config.format or format_of(config.files.source) or _storage_format(site.scope)
    varying = _varying(site, config)
    if format != "delta":
        return FileWriter(
            site, config, *locate(site, config.connection, config.files.folder(site.scope, varying)), format
        )
    from tidebook.destinations.files.delta import DeltaWriter

    if varying:
        raise Failure(f"A Delta table is one folder for all units, so `files` cannot use `{min(varying)}`. Remove it.")
    if config.encrypt:
        raise Failure("A Delta table cannot be encrypted with GPG. Use the store's own encryption.")
    return DeltaWriter(site, config, *locate(site, config.connection, config.files.render(site.scope)))


def _storage_format(scope: Scope) -> str | None:
    if _STORAGE_FORMAT not in scope.values or not (name := to_text(scope.lookup(_STORAGE_FORMAT) or "").lower()):
        return None
    if name not in _HIVE_FORMATS:
        raise Failure(f"`{_STORAGE_FORMAT}` cannot be `{name}`.{suggest(name, _HIVE_FORMATS)}")
    return _HIVE_FORMATS[name]


def _varying(site: Site, config: FileDestination) -> set[str]:
    """The names in the path that may differ from unit to unit, or from run to run.

    The answer must be the same with and without a unit at hand, so only what the project declares counts as steady.
    """
    steady = {"env", "environment"}
    for job in site.project.jobs.values():
        if isinstance(job.to, FileDestination) and job.to.files == config.files:
            steady.update(declared_parameters(site.project, job), job.for_each)
    steady.discard("business_date")
    scope = Scope({name: value for name, value in site.scope.values.items() if name in steady}, site.scope.secrets)
    varying = set()
    for name in {path[0] for path in config.files.names | config.files.optional_names} - {"env"}:
        try:
            scope.lookup(name)
        except (ValueError, Failure):
            varying.add(name)
    return varying
