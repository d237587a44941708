"""Running one job: mend the ledger from the receipts, plan, and work through the plan."""

import hashlib
from collections.abc import Sequence

from tidebook.errors import Failure
from tidebook.ledger.runs import Status, Step
from tidebook.planning.parameters import PARTIAL, RESUME, SYSTEM
from tidebook.planning.plan import Planned
from tidebook.runner import guards, receipts
from tidebook.runner.attempt import Worker, cursor_value
from tidebook.runner.binding import Binding
from tidebook.runner.pool import work_through
from tidebook.runner.rebuild import rebuild
from tidebook.runner.results import Result, UnitResult, worst
from tidebook.runner.run import Run
from tidebook.runner.survey import Survey
from tidebook.times import Instant

_CURSORS_SHOWN = 50


def run_job(run: Run, binding: Binding) -> Result:
    step = Step(
        kind="job",
        name=binding.job.name,
        environment=run.session.environment,
        signature=_signature(binding),
        parent_id=binding.call.parent_id,
        business_date=str(binding.scope.lookup("business_date")),
        context=binding.context,
        exclusive=binding.full,
    )

    def work(step_id: int) -> Result:
        if binding.full:
            return _summarise(binding, *rebuild(run, binding, lambda survey: _do(run, survey, step, step_id)))
        return _summarise(binding, *_do(run, Survey(binding), step, step_id))

    return run.step(step, work)


def _signature(binding: Binding) -> str:
    call, date = binding.call, str(binding.scope.lookup("business_date"))
    values = {
        name: explained["value"]
        for name, explained in binding.explain(binding.scope).items()
        if explained["from"] != SYSTEM and name not in (RESUME, PARTIAL, "business_date")
    }
    what = (binding.session.environment, binding.job.name, date, sorted(values.items()), call.within, call.redo)
    return hashlib.sha256(repr(what).encode()).hexdigest()[:32]


def _do(run: Run, survey: Survey, step: Step, step_id: int) -> tuple[list[UnitResult], int]:
    binding, job = survey.binding, survey.job

    def mend() -> None:
        if not binding.full:
            receipts.mend(binding, survey.items)

    mend()
    since = _done_since(run, binding, step)
    histories = survey.histories()
    guards.check_not_renamed(binding, is_new=not histories and not binding.full)
    planned = survey.plan(histories)
    if len(planned) < job.min_units:
        raise Failure(f"The job has {len(planned)} units to do, and `min_units` is {job.min_units}.")
    _announce(survey, planned)
    worker = Worker(run=run, binding=binding, step_id=step_id, items=survey.items, since=since, mend=mend)
    return work_through(worker, planned)


def _done_since(run: Run, binding: Binding, step: Step) -> Instant:
    """The time after which a unit's success counts as this call's own.

    That is now, except when the call takes up earlier ones: on `--resume`, and after a kill for a job that appends,
    which would otherwise add the killed run's rows twice.
    """
    resume = binding.flag(RESUME)
    if not binding.full and (resume or (binding.job.to and binding.job.to.layout.startswith("append"))):
        earlier = run.ledger.runs.unfinished_since(step.signature, run.id, failures_too=resume)
        if earlier is not None:
            return earlier
    return binding.call.since or run.ledger.now()


def _announce(survey: Survey, planned: Sequence[Planned]) -> None:
    binding, session = survey.binding, survey.session
    for item in survey.items.values():
        if item.waits_for:
            session.log.notice(f"{survey.job.name}: {', '.join(value for _, value in item.key)}: {item.waits_for}")
    cursors = [cursor_value(binding, unit) for unit, _ in planned[:_CURSORS_SHOWN]]
    more = f" and {len(planned) - len(cursors):,} more" if len(planned) > len(cursors) else ""
    session.log.info(
        f"job: {survey.job.name}, THREAD: {binding.threads}, CURSOR: {cursors}{more}, ACTION: {survey.job.action}"
    )
    session.observer.job_started(survey.job.name, len(planned), binding.zone)


def _summarise(binding: Binding, results: list[UnitResult], untried: int) -> Result:
    results.sort(key=lambda result: (result.unit.window, result.unit.key))
    status = Status.ABORTED if untried else worst([result.status for result in results])
    message = None
    if status == Status.ABORTED:
        message = str(binding.session.stop.reason or "The run was asked to stop.")
    elif troubled := [result for result in results if result.status == status != Status.SUCCESS]:
        first = troubled[0]
        which = f"{len(troubled):,} units, the first " * (len(troubled) > 1) + first.unit.describe(binding.zone)
        message = f"{which}: {first.message}" if which else first.message
    return Result("job", binding.job.name, status, message, results)
