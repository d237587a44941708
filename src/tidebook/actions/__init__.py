"""The actions that a job can have. Each is a module with `run(task) -> Outcome`, imported only when a job needs it."""

from importlib import import_module

from tidebook.task import Outcome, Task


def perform(task: Task) -> Outcome:
    """Run the job's action for one unit."""
    if task.job.shell or task.job.python:
        task.resources.release_idle()
    outcome: Outcome = import_module(f"{__name__}.{task.job.action}").run(task)
    return outcome
