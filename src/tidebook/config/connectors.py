"""How a connector declares itself: its config section, its capabilities, and the class that does the work.

A package registers such a section under the entry point `tidebook.sources` or `tidebook.destinations`. The entry
point's name is the key that selects the section, as `url` does in `from: {url: …}`.
"""

from collections.abc import Collection, Iterator, Mapping
from importlib import import_module
from typing import Any, ClassVar, Literal, Self, TypeAlias

from tidebook.config.model import Complaint, Model, fields
from tidebook.errors import UsageError
from tidebook.templates import FilePath, Glob

Mode: TypeAlias = Literal["replace", "merge", "append", "overwrite", "history"]


def import_object(reference: str) -> Any:
    """Import what a reference such as `package.module:Class` names."""
    module, _, name = reference.partition(":")
    return getattr(import_module(module), name)


def entry_points(group: str) -> dict[str, str]:
    """What installed packages have registered, by name. This takes some 40 ms, so try the built-in ones first."""
    from importlib import metadata

    return {entry.name: entry.value for entry in metadata.entry_points(group=group)}


def load_plugin(group: str, name: str, reference: str, kind: type) -> Any:
    """Import a registered class, and check that it is of the kind that its group takes."""
    plugin = f"The plug-in `{name}` ({reference}, in {group})"
    try:
        found = import_object(reference)
    except Exception as error:
        raise UsageError(f"{plugin} cannot be imported: {error}. Reinstall or remove its package.") from error
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise UsageError(f"{plugin} is not a subclass of {kind.__name__}. Upgrade or remove its package.")
    return found


class ConnectorConfig(Model):
    """What the sections of sources and destinations have in common. Every capability has a safe default."""

    ENTRY_POINTS: ClassVar[str]
    BUILT_IN: ClassVar[Mapping[str, str]]
    """The entry points of Tidebook itself, which are known without a search of the installed packages."""
    CONNECTOR: ClassVar[str]
    """The class that does the work, as `module:Class`. It is imported only when a job needs it."""

    connection: str | None = None

    @property
    def sql_connection(self) -> str | None:
        """The database in which the connector runs SQL, if it does."""
        return None

    @property
    def path_template(self) -> FilePath | Glob | None:
        """Where its files are under `connection`, if it has any."""
        return None

    @property
    def is_remote(self) -> bool:
        """Whether a Dask worker can reach it, as long as neither of the two above names something local."""
        return False

    @classmethod
    def choices(cls, keys: Collection[str] | None = None) -> list[type[Self]]:
        """The registered sections that a mapping with these keys could be, or else all of them."""
        built_in = [import_object(reference) for reference in dict.fromkeys(cls.BUILT_IN.values())]
        if keys and any(fields(one).keys() >= set(keys) and set(keys) & set(one.TAGS) for one in built_in):
            return built_in
        installed = entry_points(cls.ENTRY_POINTS)
        tags = {*installed, *cls.BUILT_IN}
        wanted = installed if not keys or tags.isdisjoint(keys) else installed.keys() & keys
        return built_in + [load_plugin(cls.ENTRY_POINTS, name, installed[name], cls) for name in sorted(wanted)]


class SourceConfig(ConnectorConfig):
    """The base of every section that can stand under `from`."""

    ENTRY_POINTS = "tidebook.sources"
    BUILT_IN: ClassVar = {
        "url": "tidebook.config.http:HttpSource",
        "files": "tidebook.config.files:FileSource",
        "table": "tidebook.config.tables:TableSource",
        "sql": "tidebook.config.tables:TableSource",
        "python": "tidebook.config.python:PythonSource",
    }

    RUNS_USER_CODE: ClassVar[bool] = False
    """Reading may have side effects, so it is not retried by default, and a dry run leaves it out."""

    @property
    def is_incremental(self) -> bool:
        """Whether a read goes on from the watermark of the one before, and so gives only part of a unit's rows."""
        return False

    @property
    def filters_by_window(self) -> bool:
        """Whether it reads only the unit's window by itself, with no `${window…}` in its templates."""
        return False

    @property
    def is_raw(self) -> bool:
        """Whether it gives a file's bytes instead of rows."""
        return False


class DestinationConfig(ConnectorConfig):
    """The base of every section that can stand under `to`. It may declare any of the attributes below as a key."""

    ENTRY_POINTS = "tidebook.destinations"
    BUILT_IN: ClassVar = {
        "table": "tidebook.config.tables:TableDestination",
        "url": "tidebook.config.http:HttpDestination",
        "files": "tidebook.config.files:FileDestination",
    }

    KEEPS_RECEIPTS: ClassVar[bool] = True
    """Whether it stores a receipt with each unit's rows. Without one, delivery is at least once."""
    MODES: ClassVar[tuple[Mode, ...]] = ("replace",)

    mode: Mode | None = None
    key: tuple[str, ...] = ()
    newest: str | None = None
    allow_empty: bool = False
    shared: bool = False

    @property
    def write_mode(self) -> Mode:
        return self.mode or ("merge" if self.key else "replace")

    @property
    def layout(self) -> str:
        """How rows lie in the destination. Units that were written in another layout cannot be mixed with new ones."""
        return f"{self.write_mode} by {', '.join(self.key).lower()}" if self.key else self.write_mode

    @property
    def is_one_table(self) -> bool:
        """Whether the rows of all units go into one table, and not each unit's into a file of its own."""
        return True

    def complaints(self) -> Iterator[Complaint]:
        yield from super().complaints()
        if self.write_mode not in self.MODES:
            yield "mode", f"This destination has no mode `{self.write_mode}`. Choose from: {', '.join(self.MODES)}."

    def load_complaints(self, source: SourceConfig, *, windowed: bool) -> Iterator[str]:
        """What is wrong with this destination for that source."""
        if source.is_incremental and not source.sql_connection and self.write_mode in ("replace", "overwrite"):
            yield "The source reads only new rows, which would replace the earlier ones. Add `key`, or use `append`."
