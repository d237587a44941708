"""Sending one alert. A return means that the other side has taken it."""

import html
import os
import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Any
from urllib.parse import urlsplit

from tidebook.config.alerts import Email, Webhook, split_server
from tidebook.errors import Failure
from tidebook.runner.runtime import Runtime

_TIMEOUT_SECONDS = 30
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def send(runtime: Runtime, channel: Email | Webhook, alert: dict[str, Any]) -> None:
    if isinstance(channel, Email):
        _send_email(runtime, channel, alert)
    else:
        _post(runtime, channel, alert)


def _send_email(runtime: Runtime, email: Email, alert: dict[str, Any]) -> None:
    scope, machine = runtime.scope(), os.uname().nodename
    message = EmailMessage()
    message["Subject"] = alert["subject"]
    message["From"] = email.from_.render(scope) if email.from_ else f"tidebook@{machine}"
    message["To"] = ", ".join(address.render(scope) for address in email.to)
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain=machine)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(alert["body"], cte="7bit" if _is_short_ascii(alert["body"]) else "quoted-printable")

    host, port = split_server(email.server.render(scope))
    context = ssl.create_default_context(cafile=runtime.project.root / email.ca.render(scope) if email.ca else None)
    if host in _LOOPBACK and not (email.password or email.tls or email.ca):
        # A machine's own mail server usually has a made-up certificate, and nothing here leaves the machine.
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    implicit = email.tls == "implicit" or (email.tls is None and port == 465)
    options: dict[str, Any] = {"local_hostname": machine, "timeout": _TIMEOUT_SECONDS}
    with (
        smtplib.SMTP_SSL(host, port, context=context, **options)
        if implicit
        else smtplib.SMTP(host, port, **options) as smtp
    ):
        smtp.ehlo()
        if not implicit and email.tls != "none" and (email.tls or email.password or smtp.has_extn("starttls")):
            smtp.starttls(context=context)
        if email.user and email.password:
            smtp.login(email.user.render(scope), email.password.render(scope))
        for address, (code, _) in smtp.send_message(message).items():
            runtime.log.notice(f"The mail server refused the alert for {address}, with code {code}.")


def _is_short_ascii(body: str) -> bool:
    """Such a text needs no encoding, which would break the lines that people copy and search."""
    return body.isascii() and all(len(line) < 998 and line.isprintable() for line in body.split("\n"))


def _post(runtime: Runtime, webhook: Webhook, alert: dict[str, Any]) -> None:
    import urllib3

    scope = runtime.scope()
    url, headers = webhook.url.render(scope), {name: value.render(scope) for name, value in webhook.headers.items()}
    parts = urlsplit(url)
    for secret in (parts.path.strip("/"), parts.query, *headers.values()):
        runtime.secrets.add(secret)
    # Chat services show `text`, where `<!channel>` in a log would otherwise call everyone.
    body = {"text": html.escape(f"{alert['subject']}\n{alert['body']}", quote=False), **alert}
    try:
        reply = urllib3.request(
            "POST", url, json=body, headers=headers, timeout=_TIMEOUT_SECONDS, retries=False, preload_content=False
        )
    except urllib3.exceptions.HTTPError as error:
        raise Failure(str(error)) from error
    reply.close()
    if not 200 <= reply.status < 300:
        raise Failure(f"{parts.hostname} answered {reply.status}.")
