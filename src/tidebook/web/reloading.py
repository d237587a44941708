"""A project that follows edits to its files."""

import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tidebook.api.project import Project
from tidebook.config.load import load_project, watched_files
from tidebook.config.problems import ConfigError
from tidebook.errors import UsageError


class ReloadingProject:
    def __init__(self, project: Project, folder: str) -> None:
        """`folder` is as the user named it. It may be a symbolic link that each deployment points elsewhere."""
        self._project, self.environment, self._folder = project, project.environment, Path(folder).absolute()
        self._stamps: dict[Path, tuple[int, ...]] | None = None
        self._lock = threading.Lock()
        self.problems: list[str] = []
        """What is wrong with the files as they are now. Meanwhile the last good config is in use."""

    def current(self) -> Project:
        with self._lock:
            # What mends a broken edit may be in a file that the good config never had, so then it is always read.
            if (stamps := self._look()) != self._stamps or self.problems:
                self._stamps = stamps
                self._reload()
            return self._project

    def _look(self) -> dict[Path, tuple[int, ...]]:
        stamps: dict[Path, tuple[int, ...]] = {self._folder.resolve(): ()}
        for path in watched_files(self._project.config):
            with suppress(OSError):
                stat = path.stat()
                stamps[path] = (stat.st_ino, stat.st_size, stat.st_ctime_ns)
        return stamps

    def _reload(self) -> None:
        caller = self._project.caller
        try:
            project = Project.of(replace(caller, config=load_project(self._folder)))
        except ConfigError as error:
            # Without the lines themselves, which may hold a password.
            self.problems = [f"{at}: {message}" for at, message in error.problems]
        except (UsageError, OSError) as error:
            self.problems = [str(error)]
        else:
            self._project, self.problems = project, []
