"""Who may ask, and from where. The server can run commands, so every request passes here first."""

import hmac
import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias
from urllib.parse import urlsplit

from fastapi import Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tidebook.web.render import is_for_programs, refusal, render

Role: TypeAlias = Literal["operator", "reader"]

_OPEN = ("/healthz", "/login", "/logout")
_LONGEST_BODY = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Access(NamedTuple):
    token: str
    read_only_token: str
    """Empty if there is none."""
    host_names: Sequence[str]

    def role_of(self, offered: str, *, as_cookie: bool = False) -> Role | None:
        roles: dict[Role, str] = {"operator": self.token, "reader": self.read_only_token}
        for role, token in roles.items():
            expected = cookie_value(token) if as_cookie else token
            if token and hmac.compare_digest(offered.encode(errors="replace"), expected.encode()):
                return role
        return None

    def knows_host(self, header: str) -> bool:
        """Another site can point a name of its own at this server, but it cannot be served from a bare address."""
        with suppress(ValueError):
            name = urlsplit(f"//{header}").hostname or ""
            known = {known.lower() for known in ("localhost", socket.gethostname(), *self.host_names)}
            return name in known or ipaddress.ip_address(name) is not None
        return False


def cookie_name(request: Request) -> str:
    """Browsers share cookies among the ports of a host, and two projects may be served there."""
    return f"tidebook_{request.scope['server'][1]}"


def cookie_value(token: str) -> str:
    return hmac.new(token.encode(), b"cookie", "sha256").hexdigest()


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": caching})
            await send(message)

        turned_away = self._turn_away(Request(scope)) if scope["type"] == "http" else None
        await (turned_away or self._app)(scope, receive, send_with_headers)

    def _turn_away(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        if not self._access.knows_host(headers.get("host", "")):
            return refusal(request, 400, "This server does not go by that name. If it should, give it --allow-host.")
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if has_bearer := scheme.lower() == "bearer":
            role = self._access.role_of(bearer.strip())
        else:
            role = self._access.role_of(request.cookies.get(cookie_name(request), ""), as_cookie=True)
        if role is None and path not in _OPEN and not path.startswith("/static/"):
            return _ask_for_token(request)
        request.state.role = role
        if request.method in ("GET", "HEAD"):
            return None
        if not _comes_from_here(request, has_bearer):
            return refusal(request, 403, "The request does not come from this server's own pages, so it was refused.")
        if role != "operator" and path not in _OPEN:
            return refusal(request, 403, "This token is read-only.")
        # A body of unknown length is taken only from the operator, who can run commands anyway.
        if int(headers.get("content-length", 0)) > _LONGEST_BODY or (
            role != "operator" and "transfer-encoding" in headers
        ):
            return refusal(request, 413, "The request is over the limit of 1 MiB, or does not state its length.")
        return None


def _comes_from_here(request: Request, has_bearer: bool) -> bool:
    """Browsers send one of these headers with every POST. A program need not, since no other site can add a bearer."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin" and _origin_fits(request, if_absent=True)
    return _origin_fits(request, if_absent=has_bearer)


def _origin_fits(request: Request, if_absent: bool) -> bool:
    origin = request.headers.get("origin")
    return if_absent if origin is None else origin.partition("://")[2] == request.headers["host"]


def _ask_for_token(request: Request) -> Response:
    if is_for_programs(request):
        response = refusal(request, 401, "Send the server's token as `Authorization: Bearer TOKEN`.")
    else:
        back = f"{request.url.path}?{request.url.query}".removesuffix("?") if request.method == "GET" else "/"
        response = render(request, "login", 401, then=back)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response
