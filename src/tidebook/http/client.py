"""Sending a request until it has an answer: pace, redirects, statuses and retries."""

from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import Protocol, TypeVar

from urllib3 import HTTPHeaderDict

from tidebook.config.http import Endpoint, HttpSettings
from tidebook.connectors.context import StopSignal, UnitContext
from tidebook.errors import Failure, Transient
from tidebook.http.messages import HttpStatusError, Reply, Request
from tidebook.http.pacing import LONGEST_WAIT, Pace, back_off, wait_turn
from tidebook.http.redaction import redact
from tidebook.http.throttling import asked_wait, default_wait, is_throttled, quota_wait
from tidebook.http.transport import Broken, Limits, Trust, Wire
from tidebook.http.urls import origin_of, resolve_link

T = TypeVar("T")

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_NOT_TAKEN_UP = (408, 425, 429)
_LASTING = (501, 505)


class Authenticator(Protocol):
    def authenticate(self, request: Request) -> tuple[Request, bool]:
        """The request as its origin may have it, and whether that origin is one of the credentials' own."""

    def notice(self, reply: Reply) -> None: ...

    def renew(self, sent: Request) -> bool:
        """After a 401: whether there is a new token to try."""

    def advise(self, reply: Reply) -> str:
        """What to do about a 401 or 403."""


class Client:
    def __init__(self, context: UnitContext, endpoint: Endpoint) -> None:
        self._context = context
        layers = [context.connection(endpoint.connection), endpoint] if endpoint.connection else [endpoint]

        def chosen(key: str, read: Callable[[HttpSettings], T]) -> T:
            return read(next((layer for layer in reversed(layers) if layer.given(key)), endpoint))

        self._attempts = chosen("attempts", lambda layer: layer.attempts)
        silence = chosen("timeout", lambda layer: layer.timeout.seconds)
        self._limits = Limits(silence, chosen("max_size", lambda layer: layer.max_size), context.scratch)
        tls = chosen("tls", lambda layer: layer.tls)
        ca, cert, key = (
            context.settings.root / Path(path.render(context.scope)).expanduser() if path else None
            for path in (tls.ca, tls.cert, tls.key)
        )
        self._trust = Trust(ca, cert, key, tls.password.render(context.scope) if tls.password else "")
        # A job's own `rate` cannot lift its connection's, which other jobs share.
        self._rates = [(("job", context.unit.job, type(endpoint).__name__), endpoint.rate)] if endpoint.rate else []
        self._connection = endpoint.connection
        self._interval = (layers[0].rate or 0) if endpoint.connection else 0

    def send(self, request: Request, authenticator: Authenticator, stop: StopSignal) -> Reply:
        """A reply with a status of success or one classed as empty. Raises Transient only if repeating is safe."""
        failures, renewed, answers = 0, False, None
        while True:
            try:
                sent, reply, direct = self._follow(request, authenticator, stop)
            except Broken as error:
                failures += 1
                self._prepare_retry(str(error), failures, None, request.repeatable or not error.sent, stop)
                continue
            if reply.status == HTTPStatus.UNAUTHORIZED and direct and not renewed and authenticator.renew(sent):
                renewed = True
                continue
            pace, throttled = self._pace(reply.url), is_throttled(request, reply, self._context.load.columns)
            if not throttled and _is_answer(request, reply):
                self._note_answer(reply, pace)
                return reply
            if not throttled and not _may_pass(request, reply):
                advice = authenticator.advise(reply) if reply.status in (401, 403) else _advice(reply)
                raise HttpStatusError(reply.explain(f"The server answered {_status(reply)}.{advice}"), reply)
            # Threads compete for a rate limit, so a try is not counted if another thread got through meanwhile.
            earlier, answers = answers, pace.answers()
            if not throttled or earlier in (None, answers):
                failures += 1
            wait = self._hold(reply, pace, failures, throttled)
            cause = ", and says that the rate limit is reached. A lower `rate` may help" if throttled else ""
            problem = reply.explain(f"The server answered {_status(reply)}{cause}.")
            safe = request.repeatable or (direct and (throttled or _had_no_effect(request, reply)))
            self._prepare_retry(problem, failures, wait, safe, stop)

    def _note_answer(self, reply: Reply, pace: Pace) -> None:
        """Make further requests wait, if this one used up the rate limit."""
        pace.count_answer()
        if (wait := quota_wait(reply)) and wait <= LONGEST_WAIT:
            pace.hold(wait)
            self._announce(wait, f"The rate limit is used up, so any further request waits {wait:.1f} s.")

    def _hold(self, reply: Reply, pace: Pace, failures: int, throttled: bool) -> float | None:
        """Make all of the connection's threads wait as long as a failed reply calls for, and return the seconds."""
        wait = asked_wait(reply)
        if wait is None and throttled and failures < self._attempts:
            wait = default_wait(reply, failures)
        if wait and wait > LONGEST_WAIT:
            raise reply.failure(
                f"The server answered {_status(reply)} and asks for a wait of {wait:.0f} s, "
                f"which is past the cap of {LONGEST_WAIT} s. Run again later, or lower `rate`."
            )
        if wait:
            pace.hold(wait)
        return wait

    def _announce(self, seconds: float, message: str) -> None:
        (self._context.log.notice if seconds >= 10 else self._context.log.info)(message)

    def _prepare_retry(self, problem: str, failures: int, wait: float | None, safe: bool, stop: StopSignal) -> None:
        if not safe:
            raise Failure(in_doubt(problem))
        if failures >= self._attempts:
            raise Transient(problem)
        seconds = wait or back_off(failures)
        self._announce(seconds, f"Trying again in {seconds:.1f} s: {problem}")
        stop.sleep(seconds)

    def _follow(self, request: Request, authenticator: Authenticator, stop: StopSignal) -> tuple[Request, Reply, bool]:
        """The last hop as it was sent, its reply, and whether the server has yet to act on the request."""
        direct = True
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                sent, reply = self._hop(request, authenticator, stop)
            except Broken as error:
                error.sent |= not direct
                raise
            if reply.status not in _REDIRECTS or "location" not in reply.headers or _is_classed(request, reply):
                return sent, reply, direct or request.repeatable
            direct &= reply.status in (307, 308)
            request = _redirected(request, reply)
        raise reply.failure(f"The server redirects more than {_MOST_REDIRECTS} times. Check the URL and `auth`.")

    def _hop(self, request: Request, authenticator: Authenticator, stop: StopSignal) -> tuple[Request, Reply]:
        context = self._context
        for name, interval in self._rates:
            wait_turn(context.resources.shared(("http pace", name), Pace), interval, stop)
        wait_turn(self._pace(request.url), self._interval, stop)
        sent, own = authenticator.authenticate(request)  # After the waits, in which a token may expire.
        trust = self._trust if own else Trust(self._trust.ca)
        wire = context.resources.get(("http wire", self._connection, trust), lambda: Wire(trust))
        try:
            response, body, size = wire.exchange(sent.method, sent.url, _headers(sent), sent.body, self._limits, stop)
        except (Broken, Failure) as error:
            problem = f"{sent.method} {redact(sent.url, context.scope.secrets)}: {error}"
            if isinstance(error, Broken):
                raise Broken(problem, sent=error.sent) from None
            raise type(error)(problem) from None
        reply = Reply(
            method=sent.method,
            url=sent.url,
            status=response.status,
            headers=response.headers,
            body=body,
            size=size,
            secrets=context.scope.secrets,
        )
        authenticator.notice(reply)
        context.log.info(f"{reply.method} {reply.redacted_url}: {reply.status}, {size:,} bytes")
        return sent, reply

    def _pace(self, url: str) -> Pace:
        return self._context.resources.shared(("http pace", self._connection or origin_of(url)), Pace)


def _headers(request: Request) -> HTTPHeaderDict:
    headers = HTTPHeaderDict({"User-Agent": "tidebook", "Accept": "application/json, */*;q=0.8"})
    headers["Accept-Encoding"] = "gzip"
    if request.json is not None or request.form:
        headers["Content-Type"] = "application/x-www-form-urlencoded" if request.form else "application/json"
    for name, value in request.headers.items():
        if any(mark in value for mark in "\r\n\0"):
            raise Failure(f"The header `{name}` would hold a line break. If its value ends in one, add `.trim()`.")
        headers[name] = value.encode().decode("latin-1")
    return headers


def _redirected(request: Request, reply: Reply) -> Request:
    url = resolve_link(reply.url, reply.headers["location"])
    if request.method in ("GET", "HEAD") or reply.status in (307, 308):
        return request_at(request, url, reply)
    if reply.status == HTTPStatus.MOVED_PERMANENTLY:
        raise reply.failure(f"The address has moved to {redact(url, reply.secrets)}. Put that in `url`.")
    return request_at(replace(request, method="GET", json=None, form=()), url, reply)


def request_at(request: Request, url: str, reply: Reply) -> Request:
    """The same request at an address that a reply gave. Another origin gets none of its headers, and no body."""
    if origin_of(request.url).admits(origin_of(url)):
        return replace(request, url=url)
    if request.body:
        raise reply.failure(
            f"The server points to {origin_of(url)}, and a body, which may hold credentials, is not sent on "
            "to another origin. If that is the API's address now, put it in `url`."
        )
    return replace(request, url=url, headers={})


def _is_classed(request: Request, reply: Reply) -> bool:
    return reply.status in (*request.statuses.empty, *request.statuses.failed, *request.statuses.retry)


def _is_answer(request: Request, reply: Reply) -> bool:
    return reply.status in request.statuses.empty or (200 <= reply.status < 300 and not _is_classed(request, reply))


def _may_pass(request: Request, reply: Reply) -> bool:
    if reply.status in request.statuses.failed:
        return False
    return _had_no_effect(request, reply) or (reply.status >= 500 and reply.status not in _LASTING)


def _had_no_effect(request: Request, reply: Reply) -> bool:
    # A bare 503 may come from a gateway that had already passed the request on.
    turned_away = reply.status in (403, 503) and "retry-after" in reply.headers
    return turned_away or reply.status in (*_NOT_TAKEN_UP, *request.statuses.retry)


def _status(reply: Reply) -> str:
    return next(
        (f"{status.value} {status.phrase}" for status in HTTPStatus if status == reply.status), str(reply.status)
    )


def _advice(reply: Reply) -> str:
    if reply.status in (404, 410):
        return f" Check the URL. If it means that there is no data, set `statuses: {{empty: {reply.status}}}`."
    return ""


def in_doubt(problem: str) -> str:
    return (
        f"{problem}\nThe server may have acted on the request, so it was not repeated. Check that, and run again. "
        "If repeating it is harmless, set `repeatable: true`."
    )
