"""The `alerts` section: where alerts go, and for which events."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, TypeAlias
from urllib.parse import urlsplit

from tidebook.config.model import EMPTY, Complaint, Model
from tidebook.templates import Credential, FilePath, Header, Text, Url
from tidebook.templates.secrets import fingerprint

Event: TypeAlias = Literal["failed", "recovered", "warning", "late", "success"]


def split_server(text: str) -> tuple[str, int]:
    """Parse a mail server's `host` or `host:port`."""
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and not parts.path and not parts.username:
            return parts.hostname, parts.port or 25
    except ValueError:
        pass
    raise ValueError("The mail server must be a host or host:port, such as mail.example.com:587.")


class Email(Model):
    """Alerts by SMTP."""

    SHORT = "to"

    to: Annotated[tuple[Header, ...], "The addresses to write to."]
    server: Annotated[Text, "The SMTP server, as host or host:port. Default: localhost:25."] = Text("localhost")
    from_: Annotated[Header | None, "The sender. Default: tidebook@ and this machine's host name."] = None
    user: Annotated[Text | None, "The user name to log in with."] = None
    password: Annotated[Credential | None, "The password to log in with. It is sent only over TLS."] = None
    tls: Annotated[
        Literal["starttls", "implicit", "none"] | None,
        "How to encrypt the connection. Default: implicit on port 465, else STARTTLS if it is offered.",
    ] = None
    ca: Annotated[FilePath | None, "A file of certificates to trust for the server."] = None

    def complaints(self) -> Iterator[Complaint]:
        if not self.to:
            yield "to", "`to` is empty. Give an address."
        for address in self.to:
            if address.is_constant and not re.search(r"[^@\s]@[^@\s]|^[\w.-]+$", address.source):
                yield "to", f"`{address.source}` is not an email address."
        if (self.user is None) != (self.password is None):
            yield "", "To log in, give both `user` and `password`."
        if self.password and self.tls == "none":
            yield "tls", "A password is never sent without TLS. Remove `tls: none`, or the login."
        if self.server.is_constant:
            try:
                split_server(self.server.source)
            except ValueError as error:
                yield "server", str(error)


class Webhook(Model):
    """Alerts as JSON posts."""

    SHORT = "url"

    url: Annotated[Url, "Where each alert is posted as JSON. It is treated as a secret."]
    headers: Annotated[Mapping[str, Header], "More request headers. They are treated as secrets."] = EMPTY

    def complaints(self) -> Iterator[Complaint]:
        if self.url.is_constant and not self.url.source.startswith(("http://", "https://")):
            yield "url", "A webhook's URL starts with https:// or http://."


Channel: TypeAlias = Email | Webhook | Credential


class Alerts(Model):
    """The channels and events of a project, an environment or a job."""

    email: Annotated[Email | None, "Send alerts by SMTP."] = None
    webhook: Annotated[Webhook | None, "Post alerts to a URL."] = None
    notify: Annotated[
        tuple[Credential, ...], "Apprise URLs, for Slack, Teams, Discord, PagerDuty and others. They are secrets."
    ] = ()
    on: Annotated[tuple[Event, ...], "The events that send an alert. Default: all but success."] = (
        "failed",
        "recovered",
        "warning",
        "late",
    )

    def complaints(self) -> Iterator[Complaint]:
        if any(url.is_constant and "://" not in url.source for url in self.notify):
            yield "notify", "`notify` takes Apprise URLs, such as slack://… or discord://…. For mail, use `email`."

    @property
    def channels(self) -> dict[str, Channel]:
        """The channels by their names in the outbox. A name holds no secret, and survives a change of order."""
        named: dict[str, Channel | None] = {"email": self.email, "webhook": self.webhook}
        named |= {f"notify/{fingerprint(url.source)}": url for url in self.notify}
        return {name: channel for name, channel in named.items() if channel and self.on}

    @property
    def is_off(self) -> bool:
        """Whether the section is `{}`, or has `on: []`."""
        return not self.on or not any(self.items())

    def over(self, outer: "Alerts") -> "Alerts":
        """Override the outer settings with these. Whichever of `on` and the channels is not given is inherited."""
        if [key for key, _ in self.items()] == ["on"]:
            return outer.replace(on=self.on)
        return self if self.given("on") or not outer.on else self.replace(on=outer.on)
