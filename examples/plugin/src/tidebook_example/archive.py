"""A ZIP archive that is edited in memory and replaced on disk in one step."""

import os
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from tidebook.connectors import Failure


class Archive(dict[str, bytes]):
    """The members of an archive, by name. There are none if its file does not exist."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with ZipFile(path) as file:
                self.update((name, file.read(name)) for name in file.namelist() if not name.endswith("/"))
        except FileNotFoundError:
            pass
        except (OSError, BadZipFile) as error:
            raise Failure(f"Cannot read the archive {path}: {error}. Restore it, or move it away.") from None

    def under(self, *folders: str) -> dict[str, bytes]:
        return {name: content for name, content in self.items() if name.startswith(folders)}

    def remove(self, *folders: str) -> None:
        for name in self.under(*folders):
            del self[name]

    def move(self, old: str, new: str) -> None:
        """Move the members of one folder into another."""
        for name in self.under(old):
            self[new + name.removeprefix(old)] = self.pop(name)

    def commit(self) -> None:
        """Replace the file. The conformance suite kills the process just before and just after a `commit`."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        temporary = self.path.with_name(f".{self.path.name}.tmp")
        with temporary.open("wb") as stream:
            with ZipFile(stream, "w") as file:
                for name, content in sorted(self.items()):
                    file.writestr(name, content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(self.path)
