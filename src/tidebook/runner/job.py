"""Running one job: mend the ledger from the receipts, plan, and work through the plan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias
from zoneinfo import ZoneInfo

from tidebook.errors import Failure
from tidebook.ledger.runs import Status, Step
from tidebook.planning.parameters import RESUME
from tidebook.planning.plan import Planned, Reason
from tidebook.planning.units import ALWAYS, Unit
from tidebook.runner import guards
from tidebook.runner.attempt import UnitExecutor, cursor_value
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.dask import threads_for
from tidebook.runner.earlier_settings import choose_sql_zone
from tidebook.runner.ledger_sync import sync_ledger, sync_ledger_once
from tidebook.runner.needs import note_freshness
from tidebook.runner.notices import notice_edit, notice_no_units, notice_restored, notice_way_round, rest_of_backfill
from tidebook.runner.planner import JobPlanner, find_blocked_units, find_moved_files
from tidebook.runner.pool import work_through
from tidebook.runner.rebuild import rebuild
from tidebook.runner.results import Result, UnitResult, worst
from tidebook.runner.run import Run
from tidebook.runner.steps import build_step, run_step
from tidebook.times import Instant
from tidebook.wording import counted

_CURSORS_SHOWN = 50

Needs: TypeAlias = Sequence[tuple[BoundJob, Result | None]]
"""The jobs that one needs, each with its result if it was part of this run."""


def run_job(run: Run, bound: BoundJob, parent_id: int | None, needs: Needs = ()) -> Result:
    step = build_step("job", bound, parent_id=parent_id, exclusive=bound.full)

    def work(step_id: int) -> Result:
        if bound.full:
            zone = choose_sql_zone(bound, JobPlanner(bound).histories())  # A rebuild forgets the history.
            return rebuild(run, bound, lambda planner: _do(run, planner, step, step_id, needs, zone))
        result = _do(run, planner := JobPlanner(bound), step, step_id, needs)
        if result.units and not run.stopping and (moved := find_moved_files(bound, planner.items)):
            options = replace(bound.options, only=tuple(Unit(bound.job.name, key, ALWAYS) for key in moved))
            emptied = _do(run, JobPlanner(BoundJob(run.runtime, bound.job, options)), step, step_id, ())
            result = replace(_summarise(bound, [*result.units, *emptied.units]), waiting=result.waiting)
        return result

    result = run_step(run, step, work)
    run.ended.append((bound, result))
    return result


def _do(run: Run, planner: JobPlanner, step: Step, step_id: int, needs: Needs, zone: ZoneInfo | None = None) -> Result:
    bound, job = planner.bound, planner.job
    if not bound.full:
        sync_ledger_once(run, bound, lambda: planner.discovered_items)
    planned_at = run.ledger.now()
    histories = planner.histories()
    bound.sql_zone = zone or choose_sql_zone(bound, histories)
    guards.check_not_renamed(bound, is_new=not histories and not bound.full)
    planned = planner.plan(histories)
    notice_edit(bound, histories)
    notice_restored(bound, planned)
    if not planned and not histories:
        notice_no_units(planner)
    if len(planned) < job.min_units and not (bound.options.revisit or bound.options.only):
        raise Failure(f"The job has {len(planned)} units to do, and `min_units` is {job.min_units}.")
    planned, waiting = _ready(bound, planned, needs)
    threads = 1 if job.loads_in_order else threads_for(bound) if planned else bound.threads
    _announce(planner, planned, threads)
    crew = UnitExecutor(
        run=run,
        bound=bound,
        step_id=step_id,
        threads=threads,
        items=planner.items,
        planned_at=planned_at,
        resumed_from=_resumed_from(run, bound, step),
        sync_ledger=lambda: None if bound.full else sync_ledger(bound, planner.items),
        first=planned[0].unit if planned else None,
    )
    results, untried = work_through(crew, planned)
    note_freshness(bound)
    notice_way_round(bound, planned, results)
    if len(planned) == job.max_units and any(one.reason == Reason.NEW for one in planner.plan(planner.histories())):
        waiting = waiting or "More units wait for the next run, because of `max_units`."
    result = replace(_summarise(bound, results), waiting=waiting)
    if untried or result.status == Status.ABORTED:
        return replace(
            result, status=Status.ABORTED, message=run.stop_reason + rest_of_backfill(bound, planned, results)
        )
    return result


def _ready(bound: BoundJob, planned: list[Planned], needs: Needs) -> tuple[list[Planned], str | None]:
    """The units whose needs are done, and what the others wait for."""
    total, causes = len(planned), []
    for upstream, result in needs:
        if not planned:
            break
        never_started = result is not None and not result.status.ok and not result.all_units()
        if blocked := set(planned) if never_started else find_blocked_units(JobPlanner(upstream), bound, planned):
            planned = [one for one in planned if one not in blocked]
            causes.append(upstream.job.name)
    count = total - len(planned)
    waiting = f"{counted(count, 'unit')} {'waits' if count == 1 else 'wait'} for {', '.join(dict.fromkeys(causes))}."
    return planned, waiting if count else None


def _resumed_from(run: Run, bound: BoundJob, step: Step) -> Instant | None:
    """When the earlier tries began that this call takes up, so that their successes count as its own.

    `--resume` takes up failed runs. A killed run is always taken up in a batch, and by a job that appends, which
    would otherwise add that run's rows twice.
    """
    resume = bound.flag(RESUME)
    if bound.full or not (resume or bound.options.batch_date or bound.job.write_mode == "append"):
        return None
    return run.ledger.runs.find_unfinished_since(step.signature, run.id, failures_too=resume)


def _announce(planner: JobPlanner, planned: Sequence[Planned], threads: int) -> None:
    bound, runtime = planner.bound, planner.runtime
    for item in planner.items.values():
        if item.waits_for:
            runtime.log.notice(f"{planner.job.name}: {', '.join(value for _, value in item.key)}: {item.waits_for}")
    cursors = [cursor_value(bound, unit) for unit, _ in planned[:_CURSORS_SHOWN]]
    more = f" and {len(planned) - len(cursors):,} more" if len(planned) > len(cursors) else ""
    runtime.log.info(
        f"job: {planner.job.name}, THREAD: {threads}, CURSOR: {cursors}{more}, ACTION: {planner.job.action}"
    )
    runtime.observer.job_started(planner.job.name, len(planned), bound.zone)


def _summarise(bound: BoundJob, results: list[UnitResult]) -> Result:
    results.sort(key=lambda result: (result.unit.window, result.unit.key))
    status, message = worst([result.status for result in results]), None
    if troubled := [result for result in results if result.status == status != Status.SUCCESS]:
        first = troubled[0]
        which = f"{len(troubled):,} units, the first " * (len(troubled) > 1) + first.unit.describe(bound.zone)
        message = f"{which}: {first.message}" if which else first.message
    return Result("job", bound.job.name, status, message, results)
