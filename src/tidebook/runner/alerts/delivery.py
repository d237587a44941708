"""Sending the alerts in the outbox, so that a problem with one never blocks the rest."""

from tidebook.config.alerts import Channel, Email, Webhook
from tidebook.errors import Failure
from tidebook.ledger.outbox import Alert, OutboxEntry, State
from tidebook.runner.alerts.errors import PermanentlyRejected, Rejected
from tidebook.runner.alerts.message import shorten
from tidebook.runner.runtime import Runtime
from tidebook.times import DAY, Instant

_SHORT_BODY_LENGTH = 500


def deliver_waiting(runtime: Runtime) -> None:
    """Try to send each waiting alert, oldest first, and record any problem with it."""
    outbox, environment = runtime.ledger.outbox, runtime.environment

    def channels_of(entry: OutboxEntry) -> dict[str, Channel]:
        return runtime.project.alerts_of(entry.alert["job"], environment).channels

    for entry in outbox.list_waiting(environment):
        if entry.channel not in (channels := channels_of(entry)):
            outbox.redirect(entry, channels)
            runtime.log.notice(f"{entry.alert['job']}: an alert waited for a {entry.kind} channel that was removed.")
    unavailable: dict[Channel, str] = {}
    postponed: set[tuple[Channel, str]] = set()
    for entry in outbox.list_waiting(environment):
        channel, job = channels_of(entry)[entry.channel], entry.alert["job"]
        if channel in unavailable:
            outbox.record_problem(entry, "waiting", unavailable[channel], entry.problem_at)
        elif (channel, job) not in postponed:
            try:
                _deliver(runtime, entry, channel)
            except Rejected as error:
                _retry_for_a_day(runtime, entry, str(error))
                if entry.problem_at is None:  # Hold later alerts once, so "recovered" follows "failed".
                    postponed.add((channel, job))
            except (Failure, OSError, ValueError) as error:
                unavailable[channel] = _record_problem(runtime, entry, "waiting", str(error), entry.problem_at)


def _deliver(runtime: Runtime, entry: OutboxEntry, channel: Channel) -> None:
    """Send one alert. If the service will never accept it, try a shortened one, and otherwise set it aside."""
    try:
        problem = _send(runtime, channel, entry.alert)
    except PermanentlyRejected as rejection:
        try:
            _send(runtime, channel, shorten(entry.alert, _SHORT_BODY_LENGTH))
        except PermanentlyRejected as error:
            _record_problem(runtime, entry, "set aside", str(error), runtime.now)
            return
        problem = f"It was shortened. {rejection}"
    if problem:
        _record_problem(runtime, entry, "sent", problem, runtime.now)
    else:
        runtime.ledger.outbox.remove(entry)
        runtime.log.info(f"Sent the {entry.kind} alert about {entry.alert['job']}")


def _retry_for_a_day(runtime: Runtime, entry: OutboxEntry, problem: str) -> None:
    since = entry.problem_at or runtime.now
    if runtime.now - since < DAY:
        _record_problem(runtime, entry, "waiting", problem, since)
    else:
        _record_problem(runtime, entry, "set aside", problem, runtime.now)


def _record_problem(runtime: Runtime, entry: OutboxEntry, state: State, problem: str, at: Instant | None) -> str:
    """Store and log a problem, and return it as it was stored."""
    problem = runtime.secrets.mask(problem)
    runtime.ledger.outbox.record_problem(entry, state, problem, at)
    outcome = {
        "waiting": "could not be sent, and is kept for the next run",
        "set aside": "was refused, and is set aside",
        "sent": "was sent in part",
    }[state]
    runtime.log.warning(f"{entry.alert['job']}: the {entry.kind} alert {outcome}. {problem}")
    return problem


def _send(runtime: Runtime, channel: Channel, alert: Alert) -> str | None:
    """Send an alert through a channel. Returns a description of the problem if it was only partly delivered."""
    if isinstance(channel, Email):
        from tidebook.runner.alerts.mail import send_email

        return send_email(runtime, channel, alert)
    if isinstance(channel, Webhook):
        from tidebook.runner.alerts.webhook import post_webhook

        post_webhook(runtime, channel, alert)
    else:
        from tidebook.runner.alerts.notify import notify

        notify(channel.render(runtime.scope()), alert)
    return None
