"""Reloads the project when its files change, so that `serve` needs no restart."""

import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tidebook.api.project import Project
from tidebook.config.loader import load_project, watched_files
from tidebook.config.problems import ConfigError
from tidebook.errors import UsageError


class ReloadingProject:
    """Holds the latest valid version of a project."""

    def __init__(self, project: Project, folder: str) -> None:
        """Watch `folder`, unresolved: it may be a symbolic link that each deployment points elsewhere."""
        self._project, self.environment, self._folder = project, project.environment, Path(folder).absolute()
        self._stats: dict[Path, tuple[int, ...]] | None = None
        self._lock = threading.Lock()
        self.problems: list[str] = []
        """The errors in the files as they are now. While there are any, the last valid config stays in use."""

    def current(self) -> Project:
        """Return the project, reloading it first if a file has changed."""
        with self._lock:
            # The fix for a broken config may be in a file that is not watched yet, so that is always reloaded.
            if (stats := self._stat_files()) != self._stats or self.problems:
                self._stats = stats
                self._reload()
            return self._project

    def _stat_files(self) -> dict[Path, tuple[int, ...]]:
        stats: dict[Path, tuple[int, ...]] = {self._folder.resolve(): ()}
        for path in watched_files(self._project.config):
            with suppress(OSError):
                stat = path.stat()
                stats[path] = (stat.st_ino, stat.st_size, stat.st_ctime_ns)
        return stats

    def _reload(self) -> None:
        invocation = self._project.invocation
        try:
            project = Project.from_invocation(replace(invocation, config=load_project(self._folder)))
        except ConfigError as error:
            # Without the lines themselves, which may hold a password.
            self.problems = [f"{at}: {message}" for at, message in error.problems]
        except (UsageError, OSError) as error:
            self.problems = [str(error)]
        else:
            self._project, self.problems = project, []
