"""Where alerts go."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal
from urllib.parse import urlsplit

from tidebook.config.model import EMPTY, Complaint, Model
from tidebook.templates import Credential, FilePath, Header, Text, Url


def split_server(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and not parts.path and not parts.username:
            return parts.hostname, parts.port or 25
    except ValueError:
        pass
    raise ValueError("The mail server must be a host or host:port, such as mail.example.com:587.")


class Email(Model):
    SHORT = "to"

    to: Annotated[tuple[Header, ...], "The addresses to write to."]
    server: Annotated[Text, "The SMTP server, as host or host:port. Default: localhost:25."] = Text("localhost")
    from_: Annotated[Header | None, "The sender. Default: tidebook at this machine's name."] = None
    user: Annotated[Text | None, "The name to log in with."] = None
    password: Annotated[Credential | None, "The password to log in with. It is sent only over TLS."] = None
    tls: Annotated[
        Literal["starttls", "implicit", "none"] | None, "Default: implicit on port 465, else STARTTLS if it is offered."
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
    SHORT = "url"

    url: Annotated[Url, "Where each alert is posted as JSON. It is treated as a secret."]
    headers: Annotated[Mapping[str, Header], "More request headers. They are treated as secrets."] = EMPTY

    def complaints(self) -> Iterator[Complaint]:
        if self.url.is_constant and not self.url.source.startswith(("http://", "https://")):
            yield "url", "A webhook's URL starts with https:// or http://."


class Alerts(Model):
    email: Annotated[Email | None, "Send alerts by SMTP."] = None
    webhook: Annotated[Webhook | None, "Post alerts to a URL."] = None
