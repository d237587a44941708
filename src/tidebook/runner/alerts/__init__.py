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
from tidebook.runner.session import Session


def settings(project: Project, job: str) -> Alerts:
    return (project.jobs[job].alerts if job in project.jobs else None) or project.alerts


def queue_alerts(session: Session, run_id: int, ran: Iterable[tuple[Binding, Result]]) -> None:
    jobs: dict[str, list[tuple[Binding, Result]]] = {}
    for binding, result in ran:
        jobs.setdefault(binding.job.name, []).append((binding, result))
    for name, calls in jobs.items():
        if not (channels := [channel for channel, _ in settings(session.project, name).items()]):
            continue
        from tidebook.runner.alerts.message import compose

        problems = (result.message for _, result in calls if result.status == Status.FAILED and not result.units)
        session.ledger.outbox.queue(
            session.environment,
            name,
            run_id=run_id,
            as_of=session.as_of,
            after=calls[-1][0].job.alert_after,
            problem=next(problems, None),
            channels=channels,
            compose=partial(compose, calls[-1][0], run_id),
        )


def send_alerts(session: Session) -> None:
    outbox = session.ledger.outbox
    if not outbox.waiting():
        return
    from tidebook.runner.alerts.channels import send

    down = set()
    with session.vault.lock("alerts"):
        for alert_id, job, channel, alert in outbox.waiting():
            config = getattr(settings(session.project, job), channel)
            if config is None or config in down:
                continue
            try:
                send(session, config, json.loads(alert))
            except (TidebookError, OSError, ValueError) as error:
                down.add(config)
                session.log.notice(f"The {channel} alert could not be sent, and is kept for the next run: {error}")
            else:
                outbox.sent(alert_id)
                session.log.info(f"Sent the {channel} alert about {job}")
