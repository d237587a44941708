"""The Python surface of Tidebook. The command line and the web pages use nothing else."""

from tidebook.api.project import Project

__all__ = ["Project"]
