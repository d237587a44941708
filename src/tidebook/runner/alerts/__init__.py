"""Alerts: one message for each job and run that has news. It is stored first, and forgotten only once it is sent."""

import json
from collections.abc import Iterable
from functools import partial

from tidebook.config.alerts import Alerts
from tidebook.config.project import Project
from tidebook.errors import TidebookError
from tidebook.ledger.runs import Status
from tidebook.runner.binding import Binding
from tidebook.runner.results import Result
from tidebook.runner.runtime import Runtime


def settings(project: Project, job: str) -> Alerts:
    return (project.jobs[job].alerts if job in project.jobs else None) or project.alerts


def queue_alerts(runtime: Runtime, run_id: int, ran: Iterable[tuple[Binding, Result]]) -> None:
    jobs: dict[str, list[tuple[Binding, Result]]] = {}
    for binding, result in ran:
        jobs.setdefault(binding.job.name, []).append((binding, result))
    for name, calls in jobs.items():
        if not (channels := [channel for channel, _ in settings(runtime.project, name).items()]):
            continue
        from tidebook.runner.alerts.message import compose

        problems = (result.message for _, result in calls if result.status == Status.FAILED and not result.units)
        runtime.ledger.outbox.queue(
            runtime.environment,
            name,
            run_id=run_id,
            as_of=runtime.as_of,
            after=calls[-1][0].job.alert_after,
            problem=next(problems, None),
            channels=channels,
            compose=partial(compose, calls[-1][0], run_id),
        )


def send_alerts(runtime: Runtime) -> None:
    outbox = runtime.ledger.outbox
    if not outbox.waiting():
        return
    from tidebook.runner.alerts.channels import send

    down = set()
    with runtime.vault.lock("alerts"):
        for alert_id, job, channel, alert in outbox.waiting():
            config = getattr(settings(runtime.project, job), channel)
            if config is None or config in down:
                continue
            try:
                send(runtime, config, json.loads(alert))
            except (TidebookError, OSError, ValueError) as error:
                down.add(config)
                runtime.log.warning(f"The {channel} alert could not be sent, and is kept for the next run: {error}")
            else:
                outbox.sent(alert_id)
                runtime.log.info(f"Sent the {channel} alert about {job}")
