"""The Python API, which the command line and the web server call too. It checks arguments and delegates."""

from tidebook.api.project import Project

__all__ = ["Project"]
