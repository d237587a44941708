"""The `python` action: call the user's function in a child process."""

from tidebook.sources.python.call import call_function
from tidebook.task import Outcome, Task


def run(task: Task) -> Outcome:
    for _ in call_function(task, str(task.job.python), for_records=False):
        pass
    return Outcome()
