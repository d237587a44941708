"""Looking for changes that bear on a job's finished units, and turning them into marks."""

from tidebook.runner.changed_rows import mark_changed_rows
from tidebook.runner.kept_keys import mark_if_deletes_changed
from tidebook.runner.planner import JobPlanner


def refresh_marks(planner: JobPlanner) -> None:
    """Bring the job's marks up to date. A run calls this before it plans, and so do `plan`, `status` and `why`."""
    mark_if_deletes_changed(planner.bound)
    refresh_source_marks(planner)


def refresh_source_marks(planner: JobPlanner) -> None:
    """Look for changes in the rows of `each_row` and in the files that a job's windows were made from."""
    job = planner.job
    if job.each_row and planner.rules.keeps_other_versions:
        mark_changed_rows(planner, job.each_row)
    if job.window and job.file_source:
        from tidebook.runner.changed_files import mark_changed_files

        mark_changed_files(planner, job.file_source)
