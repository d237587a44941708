"""Alerts: one message for each job and run that has news. It is stored first, and forgotten only once it is sent."""

from collections.abc import Iterable, Sequence
from functools import partial

from tidebook.config.alerts import Alerts, Event
from tidebook.config.model import walk
from tidebook.config.problems import ConfigError, Problem
from tidebook.errors import Failure
from tidebook.ledger.outbox import Alert, AlertEvents
from tidebook.ledger.runs import Status
from tidebook.planning.units import Unit
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.results import Result
from tidebook.runner.runtime import Runtime


def check_notify_urls(runtime: Runtime) -> None:
    """Raises ConfigError for URLs that Apprise cannot read, which would otherwise show only once a job fails."""
    problems = []
    for alerts in (part for _, part in walk(runtime.project) if isinstance(part, Alerts) and part.notify):
        from tidebook.runner.alerts.notify import services_of

        for template in alerts.notify:
            try:
                url = template.render(runtime.scope())
            except Failure:
                continue  # Its variable or key may exist only where the project runs.
            try:
                services_of(url)
            except Failure as error:
                problems.append(Problem(alerts.at("notify"), str(error)))
    if problems:
        raise ConfigError(problems)


def queue_alerts(runtime: Runtime, run_id: int, ran: Iterable[tuple[BoundJob, Result]]) -> None:
    jobs: dict[str, list[tuple[BoundJob, Result]]] = {}
    for bound, result in ran:
        jobs.setdefault(bound.job.name, []).append((bound, result))
    for name, calls in jobs.items():
        settings = runtime.project.alerts_of(name, runtime.environment)
        if not settings.channels:
            continue
        bound, results = calls[-1][0], [result for _, result in calls]
        problems = (result.message for result in results if result.status == Status.FAILED and not result.units)
        runtime.ledger.outbox.enqueue(
            runtime.environment,
            name,
            run_id=run_id,
            as_of=runtime.as_of,
            after=bound.job.alert_after,
            problem=next(problems, None),
            warnings="warning" in settings.on,
            channels=settings.channels,
            compose=partial(_compose, bound, run_id, settings.on, results),
        )


def _compose(
    bound: BoundJob, run_id: int, events: Sequence[Event], results: Sequence[Result], news: AlertEvents
) -> Alert | None:
    """The alert about those of the news that `on` asks for, if there are any."""
    from tidebook.runner.alerts.message import compose

    if "failed" not in events:
        news = news._replace(failed=(), problem=None)
    if "recovered" not in events:
        news = news._replace(recovered=(), runs_again=False)
    if "success" in events:
        news = news._replace(succeeded=_units_if_all_succeeded(results))
    return compose(bound, run_id, news) if any(news._replace(still_failing=False)) else None


def _units_if_all_succeeded(results: Sequence[Result]) -> list[Unit]:
    """A unit that was tried again after `on_failure` counts as it ended."""
    ended = {one.unit: one.status for result in results for one in result.units}
    broke_off = any(one.status == Status.ABORTED or not (one.units or one.status.ok) for one in results)
    return [] if broke_off or {*ended.values()} != {Status.SUCCESS} else list(ended)


def send_alerts(runtime: Runtime) -> None:
    """Send what waits in this environment. Another's channels may need variables that this process lacks."""
    if runtime.ledger.outbox.list_waiting(runtime.environment):
        from tidebook.runner.alerts.delivery import deliver_waiting

        with runtime.vault.lock("alerts"):
            deliver_waiting(runtime)
