"""Sending an alert to an Apprise URL."""

import re

from apprise import Apprise, AppriseAsset, AppriseResult, NotifyFormat, NotifyType, OverflowMode
from apprise.plugins.base import NotifyBase
from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

from tidebook.errors import Failure
from tidebook.ledger.outbox import Alert
from tidebook.runner.alerts.errors import Rejected, Unavailable, error_for_status, excerpt
from tidebook.runner.alerts.message import incident_key, resolves_incident, shortened

_TIMEOUT_SECONDS = 60
_TYPES = {"failed": NotifyType.FAILURE, "warning": NotifyType.WARNING, "late": NotifyType.WARNING}
_MENTION = re.compile(r"@(?=(everyone|here|channel|all|room)\b)|<(?=[!@]|at>)", re.IGNORECASE)


def services_of(url: str) -> list[NotifyBase]:
    """Reads a URL, or several with commas between them, and sends nothing."""
    services = Apprise(asset=AppriseAsset(app_id="Tidebook", app_desc="Tidebook"))
    if not services.add(url.strip()):
        raise Failure(
            "Apprise cannot read this URL under `notify`. Check it against Apprise's page for the service. "
            "An address of your own that takes JSON goes under `webhook`."
        )
    return list(services)


def notify(url: str, alert: Alert) -> None:
    results = [_notify(service, alert) for service in services_of(url)]
    if not all(results):
        raise _error(" ".join(entry.message for result in results if not result for entry in result.logs()), url)


def _notify(service: NotifyBase, alert: Alert) -> AppriseResult:
    if service.overflow_mode == OverflowMode.UPSTREAM:  # Apprise would leave a long text for the service to refuse.
        service.overflow_mode = OverflowMode.TRUNCATE
        alert = shortened(alert, service.body_maxlen * 9 // 10 - len(alert["subject"]))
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
    """`@everyone` or `<!channel>` in a log must not call anybody."""
    return _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _error(log: str, url: str) -> Failure:
    """Apprise gives the cause of a failure only in its log."""
    message = excerpt(log, [url]) or "Apprise gave no reason."
    if status := re.search(r"error=(\d{3})\b", log):
        return error_for_status(int(status[1]), message)
    return Unavailable(message) if re.search(r"connection error|timed? ?out", log, re.IGNORECASE) else Rejected(message)
