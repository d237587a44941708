"""Errors in a project's files, with their locations."""

from collections.abc import Iterable
from typing import NamedTuple

from tidebook.errors import UsageError

_MAX_SHOWN = 100


class Location(NamedTuple):
    """A line of a project file. `excerpt` is empty if the line may hold a secret."""

    file: str
    line: int
    excerpt: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


NOWHERE = Location("", 0)


class Problem(NamedTuple):
    """One error in a project."""

    at: Location
    message: str

    def __str__(self) -> str:
        excerpt = f"\n  {self.at.line:>4} | {self.at.excerpt}" if self.at.excerpt else ""
        return f"{self.at}: {self.message}{excerpt}"


class ConfigError(UsageError):
    """All the errors of a project, in order of location."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        count = len(self.problems)
        shown = "\n".join(map(str, self.problems[:_MAX_SHOWN]))
        super().__init__(f"The project has {count} error{'s' * (count != 1)}.\n{shown}")
