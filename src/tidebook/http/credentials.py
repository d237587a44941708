"""Which credentials a request carries. They are chosen anew for each hop, by its origin."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from urllib3 import HTTPHeaderDict
from urllib3.util import parse_url

from tidebook.config.auth import BasicAuth, BearerAuth, HeaderAuth, OAuth2Auth, QueryAuth
from tidebook.config.http import HttpSettings
from tidebook.config.model import names_in
from tidebook.connectors.context import UnitContext
from tidebook.http.client import Client
from tidebook.http.cookies import Cookies
from tidebook.http.messages import Reply, Request
from tidebook.http.oauth import Tokens, basic
from tidebook.http.redaction import SECRET_NAME
from tidebook.http.urls import Origin, origin_of, query_of, with_query, without
from tidebook.templates import Header, Scope


@dataclass
class Pass:
    """The `auth` and `headers` of a connection or a section, and the origins that they are for."""

    origins: list[Origin]
    headers: dict[str, str]
    login: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    tokens: Tokens | None = None

    def admits(self, origin: Origin) -> bool:
        return any(own.admits(origin) for own in self.origins)

    @property
    def has_auth(self) -> bool:
        return bool(self.login or self.query or self.tokens)


def render_headers(headers: Mapping[str, Header], scope: Scope) -> dict[str, str]:
    rendered = {name: value.render(scope) for name, value in headers.items()}
    for name, value in rendered.items():
        if SECRET_NAME.search(name):
            scope.secrets.add(value.rpartition(" ")[2] if name.lower() == "authorization" else value)
    return rendered


def make_pass(
    context: UnitContext,
    client: Client,
    settings: HttpSettings,
    home: str | None,
    scope: Scope,
    unknown: Collection[str],
) -> Pass:
    """What uses an `unknown` name, such as the reply of a sign-in that is still to come, is left out."""

    def is_ready(part: object) -> bool:
        return not unknown or names_in(part).isdisjoint(unknown)

    urls = [*filter(None, [home]), *(url.render(scope) for url in settings.origins if is_ready(url))]
    headers = {name: value for name, value in settings.headers.items() if is_ready(value)}
    made = Pass(list(map(origin_of, urls)), render_headers(headers, scope))
    match settings.auth if is_ready(settings.auth) else None:
        case BearerAuth(bearer=token):
            made.login["Authorization"] = f"Bearer {token.render(scope).strip()}"
        case BasicAuth(basic=login):
            made.login["Authorization"] = _basic(login.user.render(scope), login.password.render(scope), scope)
        case HeaderAuth(header=name, value=value):
            made.login[name] = value.render(scope).strip()
        case QueryAuth(query=name, value=value):
            made.query[name] = value.render(scope)
        case OAuth2Auth(oauth2=config):
            made.tokens = Tokens(context, client, config, scope)
        case None if home and (written := parse_url(home).auth):
            user, _, password = written.partition(":")
            made.login["Authorization"] = _basic(unquote(user), unquote(password), scope)
    return made


def _basic(user: str, password: str, scope: Scope) -> str:
    if not password:
        scope.secrets.add(user)
    return basic(user, password, scope.secrets)


class Credentials:
    def __init__(self, passes: list[Pass], cookies: Cookies, private: set[tuple[str, str]]) -> None:
        """Later passes win. `private` gathers the query parameters that a link must not carry to another origin."""
        self._passes, self._cookies, self._private = passes, cookies, private
        private.update(pair for each in passes for pair in each.query.items())

    def authenticate(self, request: Request) -> tuple[Request, bool]:
        origin, url, headers = origin_of(request.url), request.url, HTTPHeaderDict()
        passes = [each for each in self._passes if each.admits(origin)]
        for each in passes:
            headers.update(each.headers)
        if auth := self._auth(origin):
            headers.update(auth.login)
            url = with_query(url, auth.query.items())
            if auth.tokens:
                headers["Authorization"] = f"Bearer {auth.tokens.access()}"
        if not passes and self._private.intersection(query_of(url)):
            url = without(url, lambda name, value: (name, value) in self._private)
        headers.update(request.headers)
        if cookies := self._cookies.header(origin, url):
            headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), cookies)))
        return replace(request, url=url, headers=headers), bool(passes)

    def is_own(self, url: str) -> bool:
        return any(each.admits(origin_of(url)) for each in self._passes)

    def notice(self, reply: Reply) -> None:
        self._cookies.keep(reply)

    def renew(self, sent: Request) -> bool:
        auth = self._auth(origin_of(sent.url))
        if not auth or not auth.tokens:
            return False
        auth.tokens.access(rejected=sent.headers["Authorization"].removeprefix("Bearer "))
        return True

    def advise(self, reply: Reply) -> str:
        origin = origin_of(reply.url)
        if not self._auth(origin) and any(each.has_auth for each in self._passes):
            return f" `auth` was not sent, since {origin} is not its origin. If it should be, add that to `origins`."
        return " Check `auth`."

    def _auth(self, origin: Origin) -> Pass | None:
        return next((each for each in reversed(self._passes) if each.has_auth and each.admits(origin)), None)
