"""Mistakes in a project's files, and where they stand."""

from collections.abc import Iterable
from typing import NamedTuple

from tidebook.errors import UsageError

_MOST_SHOWN = 100


class Location(NamedTuple):
    file: str
    line: int
    excerpt: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


NOWHERE = Location("", 0)


class Problem(NamedTuple):
    at: Location
    message: str

    def __str__(self) -> str:
        excerpt = f"\n  {self.at.line:>4} | {self.at.excerpt}" if self.at.excerpt else ""
        return f"{self.at}: {self.message}{excerpt}"


class ConfigError(UsageError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        count = len(self.problems)
        shown = "\n".join(map(str, self.problems[:_MOST_SHOWN]))
        super().__init__(f"The project has {count} error{'s' * (count != 1)}.\n{shown}")
