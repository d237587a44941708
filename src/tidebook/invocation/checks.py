"""From a call to its work, or to a UsageError before anything has run."""

from collections.abc import Sequence
from dataclasses import replace

from tidebook.errors import UsageError
from tidebook.invocation.arguments import When, check_names, check_spelling, read_range, read_time
from tidebook.runner.backfill import bind_earlier_params
from tidebook.runner.bound_job import RunOptions
from tidebook.runner.guards import check_distinct
from tidebook.runner.planner import JobPlanner
from tidebook.runner.runtime import Runtime
from tidebook.runner.selection import Selection


def checked_work(runtime: Runtime, names: Sequence[str], options: RunOptions) -> Selection:
    selection = Selection(runtime, names, options)
    bound_jobs = [one for bound in selection.bound_jobs() for one in bind_earlier_params(bound)]
    restored = {name for bound in bound_jobs for name in bound.options.restored}
    bound_jobs += selection.auxiliary_jobs()
    check_names(runtime.project, (bound.job for bound in bound_jobs), {*options.invocation, *restored})
    check_spelling(runtime, bound_jobs, options.invocation)
    for bound in bound_jobs:
        bound.check()
        JobPlanner(bound).check_options()
        if bound.within and bound.job.name in names:
            JobPlanner(bound).describe_range()  # refuses a range that holds no window
    check_distinct(selection.bound_jobs())
    return selection


def backfill_work(runtime: Runtime, name: str, start: When | None, end: When | None, options: RunOptions) -> Selection:
    """It tells the observer which whole windows the range comes to."""
    if start is not None:
        read_time(start, "--start")
    elif end is not None:
        raise UsageError("A backfill with --end needs --start too.")
    project = runtime.project
    named = project.jobs.get(name) or project.batches.get(name)
    within = None if start is None else read_range(start, end, project.zone_of(named) if named else project.timezone)
    selection = checked_work(runtime, [name], replace(options, redo=True, within=within))
    bound_jobs = [batch.bound for batch in selection.batches] or selection.listed()
    windowed = [bound for bound in bound_jobs if bound.options.redo and bound.job.window]
    if windowed and not within:
        raise UsageError("Give the range with --start and --end.")
    if within and not windowed:
        raise UsageError("There is no `window` here to take a range of. Leave out --start and --end.")
    for bound in windowed:
        runtime.observer.notice(JobPlanner(bound).describe_range())
    return selection
