"""Posting an alert as JSON, with the extra fields that Teams, Discord and PagerDuty require."""

import html
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import urllib3

from tidebook.config.alerts import Webhook
from tidebook.http.transport import pool_manager
from tidebook.http.urls import origin_of
from tidebook.ledger.outbox import Alert
from tidebook.runner.alerts.errors import ChannelUnavailable, Rejected, error_for_status, masked_excerpt
from tidebook.runner.alerts.message import incident_key, resolves_incident, shorten
from tidebook.runner.runtime import Runtime

_TIMEOUT_SECONDS = 30
_REPLY_BYTES = 65536
# The services are recognised by their paths, which are the same in every region and behind a relay.
_TEAMS = re.compile(r"/workflows/[^/]+/triggers/[^/]+/paths/invoke/?$")
_DISCORD = re.compile(r"/api/(v\d+/)?webhooks/\d+/[^/]+/?$")
_PAGERDUTY = re.compile(r"/(v2|integration/(?P<key>[^/]+))/enqueue/?$")


def post_webhook(runtime: Runtime, webhook: Webhook, alert: Alert) -> None:
    scope = runtime.scope()
    url, headers = webhook.url.render(scope), {name: value.render(scope) for name, value in webhook.headers.items()}
    credentials = (url, *headers.values())
    for secret in credentials:
        runtime.secrets.add(secret)
    # Chat services show `text`, where `<!channel>` in a log would otherwise notify everyone.
    text = html.escape(f"{alert['subject']}\n{alert['body']}", quote=False)
    sent_headers = urllib3.HTTPHeaderDict(headers)
    sent_headers.setdefault("Content-Type", "application/json")
    body = json.dumps({"text": text, **alert, **_service_fields(urlsplit(url).path, sent_headers, alert)})
    try:
        with pool_manager(origin_of(url), {"timeout": _TIMEOUT_SECONDS, "retries": False}) as manager:
            reply = manager.urlopen("POST", url, body=body, headers=sent_headers, redirect=False, preload_content=False)
            with reply:
                if 200 <= reply.status < 300:
                    return
                reply_text = reply.read(_REPLY_BYTES).decode(errors="replace")
    except urllib3.exceptions.HTTPError as error:
        raise ChannelUnavailable(f"The request failed: {masked_excerpt(str(error), credentials)}") from None
    reply_text = masked_excerpt(runtime.secrets.mask(reply_text), credentials)
    raise error_for_status(
        reply.status, f"The service answered {reply.status}{f': {reply_text}' if reply_text else '.'}"
    )


def _service_fields(path: str, headers: Mapping[str, str], alert: Alert) -> dict[str, Any]:
    """The extra fields for the service that the URL's path belongs to, if it is a known one."""
    if _TEAMS.search(path):
        return _adaptive_card(alert)
    if _DISCORD.search(path):
        return _discord_message(alert)
    if match := _PAGERDUTY.search(path):
        return _pagerduty_event(alert, match["key"] or headers.get("X-Routing-Key"))
    return {}


def _adaptive_card(alert: Alert) -> dict[str, Any]:
    """The alert as a card, which is all that a Teams workflow posts. A TextRun is not read as Markdown."""
    lines = filter(None, shorten(alert, 3000)["body"].splitlines())
    runs = [{"text": alert["subject"], "weight": "Bolder"}, *({"text": line} for line in lines)]
    blocks = [{"type": "RichTextBlock", "spacing": "None", "inlines": [{"type": "TextRun", **run}]} for run in runs]
    card = {"type": "AdaptiveCard", "version": "1.4", "body": blocks, "msteams": {"width": "Full"}}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _discord_message(alert: Alert) -> dict[str, Any]:
    """The alert within Discord's 2,000 characters, in a code block so that a log is not read as Markdown."""
    short = shorten(alert, 1700)
    text = f"{short['subject']}\n{short['body']}".replace("```", "'''")
    return {"content": f"```\n{text}```", "allowed_mentions": {"parse": []}}


def _pagerduty_event(alert: Alert, routing_key: str | None) -> dict[str, Any]:
    if not routing_key:
        raise Rejected(
            "PagerDuty needs an integration key. Give it in the header `X-Routing-Key`, or use a pagerduty:// URL "
            "under `notify`."
        )
    return {
        "routing_key": routing_key,
        "event_action": "resolve" if resolves_incident(alert) else "trigger",
        "dedup_key": incident_key(alert),
        "payload": {
            "summary": alert["subject"][:1024],
            "source": "tidebook",
            "severity": {"failed": "error", "warning": "warning", "late": "warning"}.get(alert["status"], "info"),
            "custom_details": {"message": alert["body"]},
        },
    }
