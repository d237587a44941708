"""Sending an alert to an Apprise URL."""

import re

from apprise import Apprise, AppriseAsset, AppriseResult, NotifyFormat, NotifyType, OverflowMode
from apprise.plugins.base import NotifyBase
from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

from tidebook.errors import Failure
from tidebook.ledger.outbox import Alert
from tidebook.runner.alerts.errors import ChannelUnavailable, Rejected, error_for_status, masked_excerpt
from tidebook.runner.alerts.message import incident_key, resolves_incident, shorten

_TIMEOUT_SECONDS = 60
_TYPES = {"failed": NotifyType.FAILURE, "warning": NotifyType.WARNING, "late": NotifyType.WARNING}
_MENTION = re.compile(r"@(?=(everyone|here|channel|all|room)\b)|<(?=[!@]|at>)", re.IGNORECASE)


def parse_services(url: str) -> list[NotifyBase]:
    """Parse an Apprise URL, or several separated by commas, without sending anything."""
    services = Apprise(asset=AppriseAsset(app_id="Tidebook", app_desc="Tidebook"))
    if not services.add(url.strip()):
        raise Failure(
            "Apprise cannot read this URL under `notify`. Check it against Apprise's page for the service. "
            "An address of your own that takes JSON goes under `webhook`."
        )
    return list(services)


def notify(url: str, alert: Alert) -> None:
    """Send an alert to every service in the URL."""
    results = [_notify_service(service, alert) for service in parse_services(url)]
    if not all(results):
        raise _error_from_log(
            " ".join(entry.message for result in results if not result for entry in result.logs()), url
        )


def _notify_service(service: NotifyBase, alert: Alert) -> AppriseResult:
    if service.overflow_mode == OverflowMode.UPSTREAM:  # Apprise would send a long text as it is.
        service.overflow_mode = OverflowMode.TRUNCATE
        alert = shorten(alert, service.body_maxlen * 9 // 10 - len(alert["subject"]))
    if isinstance(service, NotifyPagerDuty) and not service.dedup:  # Or a recovery would open another incident.
        service.action, service.dedup = PagerDutyAction.MAP, incident_key(alert)
    return Apprise(service).notify(
        title=_without_mentions(alert["subject"]),
        body=_without_mentions(alert["body"]),
        notify_type=NotifyType.SUCCESS if resolves_incident(alert) else _TYPES.get(alert["status"], NotifyType.INFO),
        body_format=NotifyFormat.TEXT,
        timeout=_TIMEOUT_SECONDS,
    )


def _without_mentions(text: str) -> str:
    """Break up mentions, so that `@everyone` or `<!channel>` in a log notifies nobody."""
    return _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _error_from_log(log: str, url: str) -> Failure:
    """Classify a failure from Apprise's log, which is the only place that gives its cause."""
    message = masked_excerpt(log, [url]) or "Apprise gave no reason."
    if status := re.search(r"error=(\d{3})\b", log):
        return error_for_status(int(status[1]), message)
    return (
        ChannelUnavailable(message)
        if re.search(r"connection error|timed? ?out", log, re.IGNORECASE)
        else Rejected(message)
    )
