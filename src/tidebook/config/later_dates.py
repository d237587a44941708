"""Refusing a batch in which a date needs work of later dates that cannot be done before it."""

from collections.abc import Iterator

from tidebook.config.flows import Batch, Entry
from tidebook.config.graph import all_needs, jobs_in
from tidebook.config.job import Job
from tidebook.config.model import names_in
from tidebook.config.problems import Problem
from tidebook.config.project import Project
from tidebook.times import DAY


def later_date_problems(project: Project) -> Iterator[Problem]:
    for batch in project.batches.values():
        stage_of = _stages_of_jobs(project, batch)
        for name, stage in stage_of.items():
            for longer in _longer_needs(project, batch, project.jobs[name]):
                for need in sorted({longer} | all_needs(project, [longer])):
                    if why := _why_not_ahead(batch, project.jobs[need], stage_of[need], stage):
                        what = f"`{name}` needs `{longer}`, whose windows reach into later dates of this batch."
                        yield Problem(batch.at("stages"), f"{what} {why}")


def _stages_of_jobs(project: Project, batch: Batch) -> dict[str, str]:
    """The first stage that runs each job, whether it lists the job or only needs it."""
    found: dict[str, str] = {}
    for stage in reversed(batch.stages):
        listed = [job for group in stage.groups for job in jobs_in(project, Entry(group=group))]
        found |= dict.fromkeys([*listed, *all_needs(project, listed)], stage.name)
    return found


def _longer_needs(project: Project, batch: Batch, job: Job) -> list[str]:
    if not job.window and not _is_dated(job):
        return []
    own = max(_length(job), _length(batch) or DAY)
    return sorted(need for need in all_needs(project, [job.name]) if _length(project.jobs[need]) > own)


def _why_not_ahead(batch: Batch, need: Job, its_stage: str, waiting_stage: str) -> str | None:
    if its_stage in batch.stages_ahead_of(waiting_stage):
        return None
    if its_stage != waiting_stage:
        return f"`pairs` keeps `{need.name}` in stage {its_stage} from running ahead to them. Remove that pair."
    if _is_dated(need):
        return (
            f"`{need.name}` has no window, so it gets to them only when this stage does. "
            "Give it a `window`, or move it to an earlier stage."
        )
    return None


def _length(section: Job | Batch) -> int:
    return section.window.ranges[-1].every.average_micros if section.window else 0


def _is_dated(job: Job) -> bool:
    return not job.window and not job.lists_files and "business_date" in names_in(job)
