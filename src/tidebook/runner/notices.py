"""Telling the user why a job did less than they may expect, and what they can do about it."""

from collections.abc import Mapping, Sequence

from tidebook.ledger.runs import Status
from tidebook.planning.history import History
from tidebook.planning.plan import Planned, Reason
from tidebook.planning.timeline import timeline
from tidebook.planning.units import Key, Window
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.earlier_settings import choose_sql_zone
from tidebook.runner.planner import JobPlanner
from tidebook.runner.results import UnitResult
from tidebook.runner.suggested_commands import rebuild_command, skip_command
from tidebook.templates import Sql
from tidebook.times import iso
from tidebook.wording import counted


def notice_edit(bound: BoundJob, histories: Mapping[Key, History]) -> None:
    """Once for each edit, since leaving the past as it is may well be meant."""
    runtime, job = bound.runtime, bound.job
    if not job.settles:
        return
    notes = runtime.ledger.notes(f"actions/{runtime.environment}")
    if (before := notes.get(job.name)) == (now := bound.fingerprint.logic_hash):
        return
    notes.set(job.name, now)
    if before and not bound.options.redo and any(history.spans for history in histories.values()):
        advice = f"To redo them: {rebuild_command(bound)}"
        if runtime.project.is_loop:
            advice = "If this is other work than the last call's, give it another --job_name."
        runtime.log.notice(f"{job.name}: it was edited, and its finished units stay as they are. {advice}")


def notice_no_units(planner: JobPlanner) -> None:
    """For a job that has never had a unit, and has none to do."""
    runtime, job, due = planner.runtime, planner.job, planner.rules.timeline.due
    if job.lists_files and not planner.items:
        runtime.log.notice(f"{job.name}: no file matches `{job.lists_files.files.source}`.")
    elif job.window and due.start == due.end:
        first = timeline(job.window, runtime.project.timezone, due.start).reach.end
        verb = "closes" if first > due.start else "begins"
        runtime.log.notice(f"{job.name}: its first window {verb} at {iso(first, planner.bound.zone)}.")


def notice_way_round(bound: BoundJob, planned: Sequence[Planned], results: Sequence[UnitResult]) -> None:
    """Not on a first failure, which more likely needs a fix."""
    again = {one.unit for one in planned if one.reason == Reason.FAILED}
    failed = [result.unit for result in results if result.status == Status.FAILED and result.unit in again]
    if failed and bound.job.window and not bound.options.recovering and not bound.runtime.project.is_loop:
        unit = min(failed)
        bound.runtime.log.notice(
            f"{unit.job}: if {unit.describe(bound.zone)} can never be done, close it: "
            f"{skip_command(bound, unit.window, unit.key)}"
        )


def rest_of_backfill(bound: BoundJob, planned: Sequence[Planned], results: Sequence[UnitResult]) -> str:
    left = {one.unit for one in planned} - {result.unit for result in results if result.status.ok}
    if not (left and bound.options.redo and bound.job.window) or bound.full:
        return ""
    stretch = Window(min(unit.window.start for unit in left), max(unit.window.end for unit in left))
    key = tuple(sorted(set.intersection(*({*unit.key} for unit in left))))
    return (
        f" The backfill has {counted(len(left), 'unit')} left, which the next run does. "
        f"To give up: {skip_command(bound, stretch, key)}"
    )


def notice_restored(bound: BoundJob, planned: Sequence[Planned]) -> None:
    if planned and bound.options.restored and not bound.options.recovering:
        values = (
            f"no `{name}`" if value is None else f"{name}={value}" for name, value in bound.options.restored.items()
        )
        bound.runtime.log.notice(
            f"{bound.job.name}: using {', '.join(values)} for {counted(len(planned), 'unit')}, as before. "
            "To change that, give -p or --current-params."
        )


def sql_zone_notices(bound: BoundJob, histories: Mapping[Key, History]) -> list[str]:
    """Asks for `sql_timezone` where a job is kept from its own zone, and that could change its results."""
    kept, own = choose_sql_zone(bound, histories), bound.runtime.project.zone_of(bound.job)
    if bound.job.sql_timezone or kept.key == own.key or not _depends_on_zone(bound):
        return []
    return [
        f"Its SQL runs in {kept}, as its finished units did, and not in {own}. To keep that, set "
        f"`sql_timezone: {kept}` on the job. To count days in {own}, set `sql_timezone: {own}`"
        + (f" and build its rows again: {rebuild_command(bound)}" if bound.job.keeps_receipts else ".")
    ]


def _depends_on_zone(bound: BoundJob) -> bool:
    job = bound.job
    if job.sql or job.component or job.check or job.reconcile or job.derive or job.rules:
        return True
    if not (query := job.table_source) or not query.sql:
        return False
    known = bound.runtime.project.connections_in(bound.runtime.environment)
    source, target = known.get(query.connection), known.get((job.to and job.to.connection) or "")
    is_model = bool(source and target and source.url == target.url)
    return is_model or _names_a_wall_clock(query.sql)


def _names_a_wall_clock(query: Sql) -> bool:
    """Such a time has no offset, so the zone decides which instant it is."""
    return any("business_date" in slot.source or ".date" in slot.source for slot in query.slots)
