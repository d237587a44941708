"""From a call to its work, or to a UsageError before anything has run."""

from collections.abc import Sequence
from dataclasses import replace

from tidebook.errors import UsageError
from tidebook.invocation.arguments import When, check_names, check_spelling, read_range, read_time
from tidebook.runner.backfill import variants
from tidebook.runner.call import Call
from tidebook.runner.guards import check_distinct
from tidebook.runner.runtime import Runtime
from tidebook.runner.survey import JobPlanner
from tidebook.runner.work import Work


def checked_work(runtime: Runtime, names: Sequence[str], call: Call) -> Work:
    work = Work(runtime, names, call)
    bindings = [one for binding in work.bindings() for one in variants(binding)]
    restored = {name for binding in bindings for name in binding.call.restored}
    bindings += work.other_bindings()
    check_names(runtime.project, (binding.job for binding in bindings), {*call.invocation, *restored})
    check_spelling(runtime, bindings, call.invocation)
    for binding in bindings:
        binding.check()
        JobPlanner(binding).check_call()
        if binding.within and binding.job.name in names:
            JobPlanner(binding).describe_range()  # refuses a range that holds no window
    check_distinct(work.bindings())
    return work


def backfill_work(runtime: Runtime, name: str, start: When | None, end: When | None, call: Call) -> Work:
    """It tells the observer which whole windows the range comes to."""
    if start is not None:
        read_time(start, "--start")
    elif end is not None:
        raise UsageError("A backfill with --end needs --start too.")
    project = runtime.project
    named = project.jobs.get(name) or project.batches.get(name)
    within = None if start is None else read_range(start, end, project.zone_of(named) if named else project.timezone)
    work = checked_work(runtime, [name], replace(call, redo=True, within=within))
    bindings = [batch.binding for batch in work.batches] or work.listed()
    windowed = [binding for binding in bindings if binding.call.redo and binding.job.window]
    if windowed and not within:
        raise UsageError("Give the range with --start and --end.")
    if within and not windowed:
        raise UsageError("There is no `window` here to take a range of. Leave out --start and --end.")
    for binding in windowed:
        runtime.observer.notice(JobPlanner(binding).describe_range())
    return work
