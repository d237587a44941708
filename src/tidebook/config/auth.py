"""The `auth` and `tls` sections of an HTTP connection, source or destination."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, TypeAlias

from tidebook.config.model import EMPTY, Complaint, Model, Parsed
from tidebook.templates import Credential, FilePath, Text, Url


def parse_header_name(text: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", text, re.ASCII):
        raise ValueError(f"`{text}` cannot be a header's name. Use letters, digits and `-`.")
    return text


HeaderName: TypeAlias = Annotated[str, Parsed(parse_header_name)]


class BearerAuth(Model):
    """`auth: {bearer}`: a fixed token."""

    TAGS = ("bearer",)

    bearer: Annotated[Credential, "A token, sent as `Authorization: Bearer …`."]


class Login(Model):
    """The user and password under `basic`."""

    user: Annotated[Text, "The user's name, or an API key where the API takes it as one."]
    password: Annotated[Credential, "The password."] = Credential("")


class BasicAuth(Model):
    """`auth: {basic}`: HTTP basic authentication."""

    TAGS = ("basic",)

    basic: Annotated[Login, "A user and password for HTTP basic authentication."]


class HeaderAuth(Model):
    """`auth: {header, value}`: an API key in a header."""

    TAGS = ("header",)

    header: Annotated[HeaderName, "The header that carries the key."]
    value: Annotated[Credential, "The key."]


class QueryAuth(Model):
    """`auth: {query, value}`: an API key in a query parameter."""

    TAGS = ("query",)

    query: Annotated[str, "The query parameter that carries the key."]
    value: Annotated[Credential, "The key."]


class OAuth2Client(Model):
    """The settings under `oauth2`."""

    token_url: Annotated[Url, "The provider's token endpoint."]
    client_id: Annotated[Text, "The client's id."]
    client_secret: Annotated[Credential | None, "The client's secret."] = None
    refresh_token: Annotated[Credential | None, "The first refresh token. Default: client credentials."] = None
    scope: Annotated[tuple[Text, ...], "The scopes to ask for."] = ()
    form: Annotated[Mapping[str, Text], "Fields to add to the token request or replace, such as `grant_type`."] = EMPTY

    def complaints(self) -> Iterator[Complaint]:
        if not self.client_secret and not self.refresh_token and "grant_type" not in self.form:
            yield "", "`oauth2` needs a `client_secret`, a `refresh_token`, or another `grant_type` in `form`."


class OAuth2Auth(Model):
    """`auth: {oauth2}`: access tokens from an OAuth2 provider."""

    TAGS = ("oauth2",)

    oauth2: Annotated[OAuth2Client, "A client that gets its tokens from an OAuth2 provider."]


Auth: TypeAlias = BearerAuth | BasicAuth | HeaderAuth | QueryAuth | OAuth2Auth


class Tls(Model):
    """`tls`: an extra certificate authority to trust, and a client certificate."""

    ca: Annotated[FilePath | None, "A PEM file of authorities to trust beside the system's."] = None
    cert: Annotated[FilePath | None, "A PEM file with the client's certificate."] = None
    key: Annotated[FilePath | None, "A PEM file with its private key, if that is not in `cert`."] = None
    password: Annotated[Credential | None, "The private key's password."] = None

    def complaints(self) -> Iterator[Complaint]:
        if not self.cert:
            for key in filter(self.given, ("key", "password")):
                yield key, f"`{key}` belongs to a client certificate. Add `cert`."
