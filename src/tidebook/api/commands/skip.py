"""Closing a job's windows by hand."""

from dataclasses import replace

from tidebook.api.arguments import When, read_range
from tidebook.api.execution.checks import checked_work
from tidebook.errors import UsageError
from tidebook.planning.plan import UNDONE, plan
from tidebook.planning.units import Unit
from tidebook.runner import receipts
from tidebook.runner.call import Call
from tidebook.runner.runtime import Runtime
from tidebook.runner.survey import Survey
from tidebook.runner.takeover import take_over


def skip(runtime: Runtime, name: str, start: When, end: When | None, call: Call) -> list[Unit]:
    job = runtime.project.job(name)
    if not job.window:
        raise UsageError(f"Job `{name}` has no `window` to skip. For a batch's date, use `tidebook batch abort`.")
    within = read_range(start, end, runtime.project.zone_of(job))
    survey = Survey(checked_work(runtime, [name], replace(call, within=within)).listed()[0])
    ledger = runtime.writable_ledger()
    take_over(runtime.project, ledger, runtime.log, None)
    receipts.mend(survey.binding, survey.items)  # or a window that is loaded could be taken for missing
    planned = plan(name, survey.series(survey.histories()), survey.rules)
    units = [unit for unit, reason in planned if reason in UNDONE]
    ledger.units.skip(runtime.environment, survey.binding.context, units)
    return units
