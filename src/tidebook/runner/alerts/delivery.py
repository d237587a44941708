"""Sending the alerts in the outbox, so that a problem with one never holds up the rest."""

from tidebook.config.alerts import Channel, Email, Webhook
from tidebook.errors import Failure
from tidebook.ledger.outbox import Alert, OutboxEntry, State
from tidebook.runner.alerts.errors import Refused, Rejected
from tidebook.runner.alerts.message import shortened
from tidebook.runner.runtime import Runtime
from tidebook.times import DAY, Instant

_SHORT_BODY = 500


def deliver_waiting(runtime: Runtime) -> None:
    outbox, environment = runtime.ledger.outbox, runtime.environment

    def channels_of(queued: OutboxEntry) -> dict[str, Channel]:
        return runtime.project.alerts_of(queued.alert["job"], environment).channels

    for queued in outbox.list_waiting(environment):
        if queued.channel not in (channels := channels_of(queued)):
            outbox.redirect(queued, channels)
            runtime.log.notice(f"{queued.alert['job']}: an alert waited for a {queued.kind} channel that was removed.")
    unavailable: dict[Channel, str] = {}
    postponed: set[tuple[Channel, str]] = set()
    for queued in outbox.list_waiting(environment):
        channel, job = channels_of(queued)[queued.channel], queued.alert["job"]
        if channel in unavailable:
            outbox.record_problem(queued, "waiting", unavailable[channel], queued.problem_at)
        elif (channel, job) not in postponed:
            try:
                _deliver(runtime, queued, channel)
            except Rejected as error:
                _keep_for_a_day(runtime, queued, str(error))
                if queued.problem_at is None:  # One more try, before a "recovered" may overtake its "failed".
                    postponed.add((channel, job))
            except (Failure, OSError, ValueError) as error:
                unavailable[channel] = _record(runtime, queued, "waiting", str(error), queued.problem_at)


def _deliver(runtime: Runtime, queued: OutboxEntry, channel: Channel) -> None:
    try:
        problem = _send(runtime, channel, queued.alert)
    except Refused as refusal:
        try:
            _send(runtime, channel, shortened(queued.alert, _SHORT_BODY))
        except Refused as error:
            _record(runtime, queued, "set aside", str(error), runtime.now)
            return
        problem = f"It was shortened. {refusal}"
    if problem:
        _record(runtime, queued, "sent", problem, runtime.now)
    else:
        runtime.ledger.outbox.remove(queued)
        runtime.log.info(f"Sent the {queued.kind} alert about {queued.alert['job']}")


def _keep_for_a_day(runtime: Runtime, queued: OutboxEntry, problem: str) -> None:
    since = queued.problem_at or runtime.now
    if runtime.now - since < DAY:
        _record(runtime, queued, "waiting", problem, since)
    else:
        _record(runtime, queued, "set aside", problem, runtime.now)


def _record(runtime: Runtime, queued: OutboxEntry, state: State, problem: str, at: Instant | None) -> str:
    """Store and log a problem, and return it as it was stored."""
    problem = runtime.secrets.mask(problem)
    runtime.ledger.outbox.record_problem(queued, state, problem, at)
    outcome = {
        "waiting": "could not be sent, and is kept for the next run",
        "set aside": "was refused, and is set aside",
        "sent": "was sent in part",
    }[state]
    runtime.log.warning(f"{queued.alert['job']}: the {queued.kind} alert {outcome}. {problem}")
    return problem


def _send(runtime: Runtime, channel: Channel, alert: Alert) -> str | None:
    """Returns once the other side has taken the alert, with any problem that did not prevent that."""
    if isinstance(channel, Email):
        from tidebook.runner.alerts.mail import send_email

        return send_email(runtime, channel, alert)
    if isinstance(channel, Webhook):
        from tidebook.runner.alerts.webhook import post

        post(runtime, channel, alert)
    else:
        from tidebook.runner.alerts.notify import notify

        notify(channel.render(runtime.scope()), alert)
    return None
