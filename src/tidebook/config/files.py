"""File sources, destinations and store settings."""

from collections.abc import Iterator
from typing import Annotated

from tidebook.config.formats import Reading
from tidebook.config.model import Model
from tidebook.templates import Glob


class StoreSettings(Model):
    """What a connection to an object store or an SFTP server may say beside its URL."""


class FileSource(Reading):
    TAGS = ("files",)

    files: Annotated[Glob, "A glob. With no window, each file is a unit."]
    connection: Annotated[str | None, "The store that holds the files. Default: the project's folder."] = None

    def variables(self) -> Iterator[str]:
        yield "file"
