"""Looking for changes that bear on a job's finished units, and turning them into marks."""

from tidebook.runner.planner import JobPlanner


def refresh_marks(planner: JobPlanner) -> None:
    """Bring the job's marks up to date. A run calls this before it plans, and so do `plan`, `status` and `why`."""
