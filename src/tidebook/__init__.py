"""Tidebook runs date-driven data jobs and keeps the books on them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidebook.api import Project
    from tidebook.api.runs import Request

__all__ = ["Project", "Request"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `tidebook --help` and a Python action's process load none of it.
    if name == "Project":
        from tidebook.api import Project

        return Project
    if name == "Request":
        from tidebook.api.runs import Request

        return Request
    raise AttributeError(name)
