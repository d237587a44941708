"""One unit's requests to an API: built from the config, authenticated, and sharing cookies and variables."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from tidebook.config.http import Endpoint, Fields, HttpCall
from tidebook.config.model import names_in
from tidebook.connectors.context import StopSignal, UnitContext
from tidebook.errors import Failure, Stopped
from tidebook.http.client import Client, in_doubt
from tidebook.http.cookies import Cookies
from tidebook.http.credentials import Credentials, make_pass, render_headers
from tidebook.http.messages import Reply, Request
from tidebook.http.redaction import SECRET_NAME, SHORTEST_SECRET, redact
from tidebook.http.urls import Pairs, is_absolute, query_of, resolve_link, under, with_query
from tidebook.templates import Scope, Url, Value, render_json


class Requester:
    def __init__(self, context: UnitContext, config: Endpoint) -> None:
        self.context, self.config, self.scope = context, config, context.scope
        self.stop = StopSignal()
        """Set with the context's, and also when the unit has been read, to call off pages that were fetched ahead."""
        self._client = Client(context, config)
        self._connection = context.connection(config.connection) if config.connection else None
        self._base = self._connection.url.render(self.scope) if self._connection else None
        self._spent: set[str] = context.resources.shared("http spent", set)
        self.cookies = Cookies()
        self._private: set[tuple[str, str]] = set()
        self._awaited = set(config.step_names)
        self._per_request = config.request_names
        self._reply_urls: dict[str, str] = {}
        self._credentials = self._make_credentials()

    def learn(self, name: str, value: Value, url: str) -> None:
        """Take a step's reply as a variable."""
        self.scope = self.scope.child({name: value})
        self._awaited.discard(name)
        self._reply_urls[name] = url
        self._credentials = self._make_credentials()

    def build_request(self, call: HttpCall, variables: Mapping[str, Value] | None = None) -> Request:
        scope = self.scope.child(variables) if variables else self.scope
        url = self._address(call, scope)
        headers = call.headers
        if call is self.config:  # Its other headers are in its pass.
            own = self._per_request if self._per_request and self._credentials.is_own(url) else set()
            headers = {name: value for name, value in headers.items() if names_in(value) & own}
        query = self._fields(call.query, scope)
        if not self._opening_step(call):
            self._private.update(pair for pair in (*query, *query_of(url)) if _is_private(*pair, scope))
        self._note_secrets_in(call.json, scope)
        return Request(
            method=call.verb,
            url=with_query(url, query),
            headers=render_headers(headers, scope),
            json=render_json(call.json, scope),
            form=self._fields(call.form, scope),
            repeatable=call.may_repeat,
            statuses=call.statuses,
        )

    def send(self, request: Request) -> Reply:
        if request.repeatable:
            return self._client.send(request, self._credentials, self.stop)
        # The runner retries a unit whose time ran out, and cannot know that such a request was under way.
        if (mark := self._mark(request)) in self._spent:
            shown = f"{request.method} {redact(request.url, self.scope.secrets)}"
            raise Failure(in_doubt(f"{shown} was sent by an attempt that did not finish."))
        try:
            return self._client.send(request, self._credentials, self.stop)
        finally:
            if self.stop.reason:
                self._spent.add(mark)

    def mark_sent(self, request: Request) -> None:
        """Keep this run from sending it again, if that is not safe."""
        if not request.repeatable:
            self._spent.add(self._mark(request))

    def add_credentials(self, request: Request) -> Request:
        return self._credentials.authenticate(request)[0]

    def idempotency_key(self, *parts: object) -> str:
        """An idempotency key, in the shape of a UUID since some APIs take no other."""
        digits = hashlib.sha256(repr((self.context.idempotency_key, *parts)).encode()).hexdigest()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"

    def _fields(self, fields: Fields, scope: Scope) -> Pairs:
        pairs = []
        for name, template in ((name, template) for name, given in fields.items() for template in given or ()):
            pairs.append((name, text := template.render(scope)))
            if SECRET_NAME.search(name):
                self._note_secret(template, text)
        return tuple(pairs)

    def _note_secrets_in(self, tree: object, scope: Scope, name: str = "", depth: int = 0) -> None:
        if isinstance(tree, Mapping):
            for key, item in tree.items():
                self._note_secrets_in(item, scope, str(render_json(key, scope)), depth + 1)
        elif isinstance(tree, list | tuple):
            for item in tree:
                self._note_secrets_in(item, scope, name, depth)
        elif SECRET_NAME.search(name) and (depth == 1 or name.lower() != "key"):  # Deeper down, it names a field.
            self._note_secret(tree, str(render_json(tree, scope)))

    def _note_secret(self, template: object, text: str) -> None:
        """A field that is named like a credential is taken for one, unless it comes from the unit's key or rows."""
        data = {*dict(self.context.unit.key), *self._per_request}
        if len(text) >= SHORTEST_SECRET and not names_in(template) & data:
            self.scope.secrets.add(text)

    def _mark(self, request: Request) -> str:
        return self.idempotency_key(request.method, request.url, request.body)

    def _address(self, call: HttpCall, scope: Scope) -> str:
        url = call.url.render(scope).partition("#")[0]
        if is_absolute(url):
            return url
        if step := self._opening_step(call):
            return resolve_link(self._reply_urls[step], url)
        if not self._base:
            raise Failure(f"`{url}` is not a whole URL. Start it with https://, or name a `connection` as its base.")
        return under(self._base, url)

    def _opening_step(self, call: HttpCall) -> str | None:
        """The step whose reply decides where this request goes, if one does."""
        return next(iter(names_in(_root(call.url)).intersection(self.config.step_names)), None)

    def _home(self) -> str | None:
        """The first address that the user wrote. One that a reply supplies has no claim to the credentials."""
        for call in (self.config, *self.config.before):
            if names_in(root := _root(call.url)).isdisjoint({*self.config.step_names, *self._per_request}):
                return url if is_absolute(url := root.render(self.context.scope)) else self._base
        return self._base

    def _make_credentials(self) -> Credentials:
        layers = [(self._connection, self._base)] if self._connection else []
        unknown = self._awaited | self._per_request
        passes = [
            make_pass(self.context, self._client, settings, home, self.scope, unknown)
            for settings, home in (*layers, (self.config, self._home()))
        ]
        return Credentials(passes, self.cookies, self._private)


@contextmanager
def open_requester(context: UnitContext, config: Endpoint) -> Iterator[Requester]:
    requester = Requester(context, config)
    try:
        with context.stop.calling(lambda: requester.stop.set(context.stop.reason or Stopped())):
            yield requester
    finally:
        requester.stop.set(Stopped("The unit needs no more replies."))


@cache
def _root(url: Url) -> Url:
    """The part of a URL's template that decides its origin: all before the path."""
    written = ""
    for position, part in enumerate(url.parts):
        if isinstance(part, str):
            if path := re.search(r"(?<![:/])/|\?", written + part):
                slots = [slot for slot in url.parts[:position] if not isinstance(slot, str)]
                # Not a copy, which would bring along the names that the whole URL has cached.
                root = Url(url.source)
                root.parts, root.slots = (*url.parts[:position], part[: path.start() - len(written)]), slots
                return root
            written += part
    return url


def _is_private(name: str, value: str, scope: Scope) -> bool:
    return bool(SECRET_NAME.search(name)) or scope.secrets.mask(value) != value
