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
from tidebook.runner import guards, receipts
from tidebook.runner.attempt import UnitExecutor, cursor_value
from tidebook.runner.binding import BoundJob
from tidebook.runner.executors import threads_for
from tidebook.runner.moved_files import moved_files
from tidebook.runner.needs import blocked_by, note_freshness
from tidebook.runner.notices import notice_edit, notice_no_units, notice_restored, notice_way_round, rest_of_backfill
from tidebook.runner.pool import work_through
from tidebook.runner.rebuild import rebuild
from tidebook.runner.results import Result, UnitResult, worst
from tidebook.runner.run import Run
from tidebook.runner.sql_zone import sql_zone
from tidebook.runner.survey import JobPlanner
from tidebook.times import Instant
from tidebook.wording import counted

_CURSORS_SHOWN = 50

Needs: TypeAlias = Sequence[tuple[BoundJob, Result | None]]
"""The jobs that one needs, each with its result if it was part of this run."""


def run_job(run: Run, binding: BoundJob, parent_id: int | None, needs: Needs = ()) -> Result:
    step = Step("job", binding.job.name, **binding.identity.step_columns(), parent_id=parent_id, exclusive=binding.full)

    def work(step_id: int) -> Result:
        if binding.full:
            zone = sql_zone(binding, JobPlanner(binding).histories())  # A rebuild forgets the history.
            return rebuild(run, binding, lambda survey: _do(run, survey, step, step_id, needs, zone))
        result = _do(run, survey := JobPlanner(binding), step, step_id, needs)
        if result.units and not run.stopping and (moved := moved_files(binding, survey.items)):
            call = replace(binding.call, only=tuple(Unit(binding.job.name, key, ALWAYS) for key in moved))
            emptied = _do(run, JobPlanner(BoundJob(run.runtime, binding.job, call)), step, step_id, ())
            result = replace(_summarise(binding, [*result.units, *emptied.units]), waiting=result.waiting)
        return result

    result = run.step(step, work)
    run.ended.append((binding, result))
    return result


def _do(run: Run, survey: JobPlanner, step: Step, step_id: int, needs: Needs, zone: ZoneInfo | None = None) -> Result:
    binding, job = survey.binding, survey.job
    if not binding.full:
        receipts.mend_once(run, binding, lambda: survey.found)
    planned_at = run.ledger.now()
    histories = survey.histories()
    binding.sql_zone = zone or sql_zone(binding, histories)
    guards.check_not_renamed(binding, is_new=not histories and not binding.full)
    planned = survey.plan(histories)
    notice_edit(binding, histories)
    notice_restored(binding, planned)
    if not planned and not histories:
        notice_no_units(survey)
    if len(planned) < job.min_units and not (binding.call.revisit or binding.call.only):
        raise Failure(f"The job has {len(planned)} units to do, and `min_units` is {job.min_units}.")
    planned, waiting = _ready(binding, planned, needs)
    threads = 1 if job.loads_in_order else threads_for(binding) if planned else binding.threads
    _announce(survey, planned, threads)
    crew = UnitExecutor(
        run=run,
        binding=binding,
        step_id=step_id,
        threads=threads,
        items=survey.items,
        planned_at=planned_at,
        resumed_from=_resumed_from(run, binding, step),
        mend=lambda: None if binding.full else receipts.mend(binding, survey.items),
        first=planned[0].unit if planned else None,
    )
    results, untried = work_through(crew, planned)
    note_freshness(binding)
    notice_way_round(binding, planned, results)
    if len(planned) == job.max_units and any(one.reason == Reason.NEW for one in survey.plan(survey.histories())):
        waiting = waiting or "More units wait for the next run, because of `max_units`."
    result = replace(_summarise(binding, results), waiting=waiting)
    if untried or result.status == Status.ABORTED:
        return replace(
            result, status=Status.ABORTED, message=run.stop_reason + rest_of_backfill(binding, planned, results)
        )
    return result


def _ready(binding: BoundJob, planned: list[Planned], needs: Needs) -> tuple[list[Planned], str | None]:
    """The units whose needs are done, and what the others wait for."""
    total, causes = len(planned), []
    for upstream, result in needs:
        if not planned:
            break
        never_started = result is not None and not result.status.ok and not result.all_units()
        if blocked := set(planned) if never_started else blocked_by(JobPlanner(upstream), binding, planned):
            planned = [one for one in planned if one not in blocked]
            causes.append(upstream.job.name)
    count = total - len(planned)
    waiting = f"{counted(count, 'unit')} {'waits' if count == 1 else 'wait'} for {', '.join(dict.fromkeys(causes))}."
    return planned, waiting if count else None


def _resumed_from(run: Run, binding: BoundJob, step: Step) -> Instant | None:
    """When the earlier tries began that this call takes up, so that their successes count as its own.

    `--resume` takes up failed runs. A killed run is always taken up in a batch, and by a job that appends, which
    would otherwise add that run's rows twice.
    """
    resume = binding.flag(RESUME)
    if binding.full or not (resume or binding.call.batch_date or binding.job.write_mode == "append"):
        return None
    return run.ledger.runs.unfinished_since(step.signature, run.id, failures_too=resume)


def _announce(survey: JobPlanner, planned: Sequence[Planned], threads: int) -> None:
    binding, runtime = survey.binding, survey.runtime
    for item in survey.items.values():
        if item.waits_for:
            runtime.log.notice(f"{survey.job.name}: {', '.join(value for _, value in item.key)}: {item.waits_for}")
    cursors = [cursor_value(binding, unit) for unit, _ in planned[:_CURSORS_SHOWN]]
    more = f" and {len(planned) - len(cursors):,} more" if len(planned) > len(cursors) else ""
    runtime.log.info(f"job: {survey.job.name}, THREAD: {threads}, CURSOR: {cursors}{more}, ACTION: {survey.job.action}")
    runtime.observer.job_started(survey.job.name, len(planned), binding.zone)


def _summarise(binding: BoundJob, results: list[UnitResult]) -> Result:
    results.sort(key=lambda result: (result.unit.window, result.unit.key))
    status, message = worst([result.status for result in results]), None
    if troubled := [result for result in results if result.status == status != Status.SUCCESS]:
        first = troubled[0]
        which = f"{len(troubled):,} units, the first " * (len(troubled) > 1) + first.unit.describe(binding.zone)
        message = f"{which}: {first.message}" if which else first.message
    return Result("job", binding.job.name, status, message, results)
