"""The Python surface of Tidebook. The command line, the web pages and the scheduler use nothing else."""

from tidebook.api.project import Project

__all__ = ["Project"]
