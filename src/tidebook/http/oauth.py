"""Gets and renews OAuth2 access tokens, from client credentials or from a refresh token that may work only once."""

import hashlib
import re
import threading
import time
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus

import msgspec

from tidebook.config.auth import OAuth2Client
from tidebook.context import StopSignal, UnitContext
from tidebook.errors import Failure, Transient
from tidebook.http.client import Client
from tidebook.http.messages import HttpStatusError, Reply, Request
from tidebook.http.redaction import mask_secret_fields
from tidebook.http.urls import Pairs, origin_of
from tidebook.templates import Scope, Secrets

_RENEWAL_MARGIN_SECONDS = 60


class _Grant(NamedTuple):
    """The `oauth2` section, with its templates rendered."""

    url: str
    client: str
    secret: str | None
    refresh: str | None
    form: Pairs


class _Token(msgspec.Struct):
    """The current tokens. This is stored in the ledger, encrypted, so the fields keep their names."""

    access: str
    refresh: str | None
    renew_at: float | None
    refreshing: bool = False
    """True during a refresh. If it is true when loaded, the provider's reply to that refresh may have been lost."""

    def is_usable(self, rejected: str | None) -> bool:
        return bool(self.access) and self.access != rejected and (self.renew_at is None or time.time() < self.renew_at)


class _TokenCache:
    """What a run's threads share about one grant."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.token: _Token | None = None
        self.secret_in_body = False


class _TokenResponse(msgspec.Struct):
    access_token: str
    refresh_token: str | None = None
    expires_in: object = None
    """Any value is accepted, since failing on it would lose the new refresh token."""

    @property
    def lifetime(self) -> float | None:
        return float(text) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text := str(self.expires_in)) else None


def basic_auth_header(user: str, password: str, secrets: Secrets) -> str:
    """The Authorization value for HTTP basic authentication, which is also registered as a secret."""
    encoded = b64encode(f"{user}:{password}".encode()).decode()
    secrets.add(encoded)
    return f"Basic {encoded}"


class TokenSource:
    """Supplies the access token for one `oauth2` section, and renews it when needed."""

    def __init__(self, context: UnitContext, client: Client, config: OAuth2Client, scope: Scope) -> None:
        self._context, self._client = context, client
        form = {name: value.render(scope) for name, value in config.form.items()}
        if config.scope:
            form["scope"] = " ".join(part.render(scope) for part in config.scope)
        secret, refresh = (
            part.render(scope) if part else None for part in (config.client_secret, config.refresh_token)
        )
        mask_secret_fields(form, scope.secrets)
        # A refresh token in `form` must also be replaced when the provider rotates it.
        in_form = form.pop("refresh_token", None)
        refresh = refresh or in_form
        url, client_id = config.token_url.render(scope), config.client_id.render(scope)
        self._grant = _Grant(url, client_id, secret, refresh, tuple(form.items()))
        self._cache = context.resources.get(("oauth2", self._grant), _TokenCache)

    def access_token(self, rejected: str | None = None) -> str:
        """A token that is not about to expire, and is not the one that the API has just rejected."""
        with self._cache.lock:
            token = self._cache.token
            if not token or not token.is_usable(rejected):
                if self._grant.refresh:
                    token = self._refresh(self._grant.refresh, rejected)
                else:
                    token = self._request_token({"grant_type": "client_credentials"}, self._context.stop)
                self._cache.token = token
            self._context.scope.secrets.add(token.access)
            return token.access

    def _refresh(self, first: str, rejected: str | None) -> _Token:
        """Return the stored token if it is usable. Otherwise refresh it, and store the result before it is used.

        The note is named after `first`, the configured refresh token, so that configuring a new one starts afresh.
        """
        context, secrets = self._context, self._context.scope.secrets
        name = f"oauth2 {hashlib.sha256(f'{self._grant.client} {first}'.encode()).hexdigest()}"
        cipher = secrets.cipher  # A missing master key must show before the refresh token is spent.

        def store(token: _Token) -> None:
            context.vault.set(name, cipher.encrypt(msgspec.json.encode(token).decode()))

        with context.vault.lock(name):
            stored = context.vault.get(name)
            token = msgspec.json.decode(cipher.decrypt(stored), type=_Token) if stored else _Token("", first, None)
            spent = token.refresh or first
            secrets.add(spent)
            if not token.is_usable(rejected):
                context.stop.check()
                # This write also shows a ledger that cannot be written before the refresh token is spent.
                store(_Token("", spent, None, refreshing=True))
                try:
                    # This ignores the stop signal, since the reply may hold the only copy of the next refresh token.
                    fields = {"grant_type": "refresh_token", "refresh_token": spent}
                    fresh = self._request_token(fields, StopSignal(), was_interrupted=token.refreshing)
                except Failure as error:
                    if not isinstance(error, Transient):  # The provider said no, so no reply was lost.
                        store(token)
                    raise
                token = msgspec.structs.replace(fresh, refresh=fresh.refresh or spent)
                store(token)
        return token

    def _request_token(self, fields: dict[str, str], stop: StopSignal, *, was_interrupted: bool = False) -> _Token:
        requested_at = time.time()
        try:
            reply = self._post({**fields, **dict(self._grant.form)}, stop)
            answer = _parse_token_response(reply)
        except HttpStatusError as error:
            advice = "Check the settings under `oauth2`."
            if self._grant.refresh and re.search(rb"invalid_grant|bad_refresh_token", error.reply.head):
                lost = "An earlier refresh was interrupted before its new token could be stored. "
                advice = f"{lost * was_interrupted}Get a new `refresh_token` from the provider."
            raise error.reply.failure(f"The provider gave no token (status {error.reply.status}). {advice}") from None
        for secret in filter(None, (answer.access_token, answer.refresh_token)):
            self._context.scope.secrets.add(secret)
        lifetime = answer.lifetime
        renew_at = requested_at + lifetime - min(lifetime / 4, _RENEWAL_MARGIN_SECONDS) if lifetime else None
        return _Token(answer.access_token, answer.refresh_token, renew_at)

    def _post(self, form: dict[str, str], stop: StopSignal) -> Reply:
        """Send a token request, with the client's secret in a header, or else in the body as some providers need."""
        grant, authenticator = self._grant, _NoAuth(self._grant.url)
        if grant.secret and not self._cache.secret_in_body and "client_secret" not in form:
            login = basic_auth_header(quote_plus(grant.client), quote_plus(grant.secret), self._context.scope.secrets)
            request = Request(method="POST", url=grant.url, headers={"Authorization": login}, form=tuple(form.items()))
            try:
                return self._client.send(request, authenticator, stop)
            except HttpStatusError as error:
                if error.reply.status not in (400, 401, 403):
                    raise
        form = {"client_id": grant.client, **({"client_secret": grant.secret} if grant.secret else {}), **form}
        reply = self._client.send(Request(method="POST", url=grant.url, form=tuple(form.items())), authenticator, stop)
        self._cache.secret_in_body = True
        return reply


def _parse_token_response(reply: Reply) -> _TokenResponse:
    """Parse JSON, or a form as GitHub sends by default. Raises HttpStatusError if the reply holds no token."""
    text = reply.head.decode("utf-8-sig", errors="replace").strip()
    try:
        if re.match(r"\w+=", text):
            return msgspec.convert(dict(parse_qsl(text)), _TokenResponse)
        return msgspec.json.decode(reply.document.text, type=_TokenResponse)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HttpStatusError(str(error), reply) from None


class _NoAuth:
    """The `Authenticator` of token requests. It adds nothing, since they carry their own credentials."""

    def __init__(self, url: str) -> None:
        self._origin = origin_of(url)

    def authenticate(self, request: Request) -> tuple[Request, bool]:
        return request, self._origin.trusts(origin_of(request.url))

    def on_reply(self, reply: Reply) -> None:
        pass

    def renew_token(self, sent: Request) -> bool:
        return False

    def explain_refusal(self, reply: Reply) -> str:
        return ""
