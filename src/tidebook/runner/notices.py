"""Telling the user why a job did less than they may expect, and what they can do about it."""

import hashlib
from collections.abc import Mapping, Sequence

from tidebook.config.job import ACTIONS
from tidebook.config.model import fields
from tidebook.config.shaping import Shaping
from tidebook.ledger.runs import Status
from tidebook.planning.history import History
from tidebook.planning.plan import Planned, Reason
from tidebook.planning.timeline import timeline
from tidebook.planning.units import Key, Window
from tidebook.runner.advice import skip_command, start_over
from tidebook.runner.binding import BoundJob
from tidebook.runner.results import UnitResult
from tidebook.runner.survey import JobPlanner
from tidebook.times import iso
from tidebook.wording import counted


def notice_edit(binding: BoundJob, histories: Mapping[Key, History]) -> None:
    """Once for each edit, since leaving the past as it is may well be meant."""
    runtime, job = binding.runtime, binding.job
    if not job.settles:
        return
    what = [(key, value) for key, value in job.items() if key in (*ACTIONS, "with", *fields(Shaping))]
    notes = runtime.ledger.notes(f"actions/{runtime.environment}")
    if (before := notes.get(job.name)) == (now := hashlib.sha256(repr(what).encode()).hexdigest()[:16]):
        return
    notes.set(job.name, now)
    if before and not binding.call.redo and any(history.spans for history in histories.values()):
        advice = f"To redo them: {start_over(binding)}"
        if runtime.project.is_loop:
            advice = "If this is other work than the last call's, give it another --job_name."
        runtime.log.notice(f"{job.name}: it was edited, and its finished units stay as they are. {advice}")


def notice_no_units(survey: JobPlanner) -> None:
    """For a job that has never had a unit, and has none to do."""
    runtime, job, due = survey.runtime, survey.job, survey.rules.timeline.due
    if job.lists_files and not survey.items:
        runtime.log.notice(f"{job.name}: no file matches `{job.lists_files.files.source}`.")
    elif job.window and due.start == due.end:
        first = timeline(job.window, runtime.project.timezone, due.start).reach.end
        verb = "closes" if first > due.start else "begins"
        runtime.log.notice(f"{job.name}: its first window {verb} at {iso(first, survey.binding.zone)}.")


def notice_way_round(binding: BoundJob, planned: Sequence[Planned], results: Sequence[UnitResult]) -> None:
    """Not on a first failure, which more likely needs a fix."""
    again = {one.unit for one in planned if one.reason == Reason.FAILED}
    failed = [result.unit for result in results if result.status == Status.FAILED and result.unit in again]
    if failed and binding.job.window and not binding.call.recovering and not binding.runtime.project.is_loop:
        unit = min(failed)
        binding.runtime.log.notice(
            f"{unit.job}: if {unit.describe(binding.zone)} can never be done, close it: "
            f"{skip_command(binding, unit.window, unit.key)}"
        )


def rest_of_backfill(binding: BoundJob, planned: Sequence[Planned], results: Sequence[UnitResult]) -> str:
    left = {one.unit for one in planned} - {result.unit for result in results if result.status.ok}
    if not (left and binding.call.redo and binding.job.window) or binding.full:
        return ""
    stretch = Window(min(unit.window.start for unit in left), max(unit.window.end for unit in left))
    key = tuple(sorted(set.intersection(*({*unit.key} for unit in left))))
    return (
        f" The backfill has {counted(len(left), 'unit')} left, which the next run does. "
        f"To give up: {skip_command(binding, stretch, key)}"
    )


def notice_restored(binding: BoundJob, planned: Sequence[Planned]) -> None:
    if planned and binding.call.restored and not binding.call.recovering:
        values = (
            f"no `{name}`" if value is None else f"{name}={value}" for name, value in binding.call.restored.items()
        )
        binding.runtime.log.notice(
            f"{binding.job.name}: using {', '.join(values)} for {counted(len(planned), 'unit')}, as before. "
            "To change that, give -p or --current-params."
        )
