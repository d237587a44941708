"""The `before` steps: sign in, ask for an export, wait for it."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from tidebook.config.http import Endpoint, Step, Until
from tidebook.config.model import names_in
from tidebook.errors import Failure, Transient
from tidebook.formats.json_path import MissingPath
from tidebook.http.messages import EXACT_JSON, HttpStatusError, Reply, Request
from tidebook.http.redaction import SECRET_NAME, SHORTEST_SECRET
from tidebook.http.requester import Requester
from tidebook.templates import Secrets, Value, to_text
from tidebook.times import Instant, shift

_LARGEST_REPLY = 10 * 1000**2
_GONE = (401, 403, 404, 410)


class _Answer(msgspec.Struct):
    url: str
    status: int
    headers: dict[str, str]
    text: str


class _Memory(msgspec.Struct):
    """What the server has already been asked to do for this unit."""

    round: int = 0
    """Part of the idempotency keys, so that a server does not answer a new request with an export that failed."""
    as_of: Instant = 0
    answers: dict[str, _Answer] = {}


class _Headers(dict[str, Value]):
    """Found by a name in any case, and with `_` for `-`."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(_header_key(str(name)))

    def __getitem__(self, name: str) -> Value:
        return super().__getitem__(_header_key(name))


def _header_key(name: str) -> str:
    return name.lower().replace("_", "-")


class BeforeSteps:
    def __init__(self, requester: Requester, note: str) -> None:
        self._requester, self._context, self._note = requester, requester.context, note
        stored = self._context.progress.get(note) if requester.config.before else None
        self._memory = _Memory()
        if stored:
            self._memory = msgspec.json.decode(self._context.scope.secrets.cipher.decrypt(stored), type=_Memory)
        self._resumed = False
        if self._memory.answers and self._predates_late_rows():
            self.forget()

    def run(self) -> None:
        requester = self._requester
        for position, step in enumerate(requester.config.before):
            with self._forgetting_on_failure():
                request = requester.build_request(step)
            # By what is asked, so that an edit to the step asks anew.
            asked = hashlib.sha256(repr((position, request.method, request.url, request.body)).encode()).hexdigest()
            if answer := self._memory.answers.get(asked):
                self._resumed = True
                self._context.log.info(f"Step {step.name or position + 1} was done by an earlier attempt.")
            else:
                answer = self._do(position, step, request, asked)
            value = _variable(answer, requester.scope.secrets)
            if step.name:
                with self._forgetting_on_failure():
                    requester.learn(step.name, value, answer.url)

    def forget_if_attempt_fails(self) -> None:
        """From now until the attempt ends, so that an export whose rows fail to load is not used again."""
        self._context.cleanup.enter_context(self._forgetting_on_failure())

    @contextmanager
    def _forgetting_on_failure(self, kind: type[Failure] = Failure) -> Iterator[None]:
        """A kept answer that leads to a failure would fail every later run too, even after the server is mended."""
        try:
            yield
        except kind as error:
            if not isinstance(error, Transient) and not self._context.stop.reason:
                self.forget()
            raise

    @contextmanager
    def forgetting_if_gone(self) -> Iterator[None]:
        """Forget an export that the server no longer gives out, so that the next attempt asks for a new one."""
        try:
            yield
        except HttpStatusError as error:
            if error.reply.status in _GONE:
                self.forget()
            raise

    def forget(self) -> None:
        if self._memory.answers:
            self._memory = _Memory(round=self._memory.round + 1)
            self.commit()

    @property
    def resumed_export_is_gone(self) -> bool:
        """What an earlier attempt had asked for turned out to be gone."""
        return self._resumed and not self._memory.answers

    def commit(self) -> None:
        self._context.progress.set(
            self._note, self._context.scope.secrets.encrypt(msgspec.json.encode(self._memory).decode())
        )

    def _do(self, position: int, step: Step, request: Request, asked: str) -> _Answer:
        requester = self._requester
        if step.until:
            return _answer(self._poll(request, step.until))
        awaited = any(later.until for later in requester.config.before[position + 1 : position + 2])
        lasting = not _signs_in(step, requester.config) and (awaited or request.method not in ("GET", "HEAD"))
        if lasting:
            self._context.scope.secrets.encrypt("")  # A missing master key must show before the server is asked.
            if request.method in ("POST", "PATCH"):
                key = requester.idempotency_key(self._note, self._memory.round, asked)
                request = replace(request, headers={"Idempotency-Key": key, **request.headers})
        cookies = requester.cookies.received
        reply = requester.send(request)
        if reply.status not in request.statuses.empty and reply.is_only_an_error:
            raise reply.failure(
                f"The step's reply reports an error. If it is harmless, set `statuses: {{empty: {reply.status}}}`."
            )
        answer = _answer(reply)
        # Cookies are not stored, so a step that serves only to get them is a sign-in too.
        only_cookies = requester.cookies.received > cookies and step.name not in names_in(requester.config)
        if lasting and not only_cookies:
            self._memory.as_of = self._memory.as_of or self._context.as_of
            self._memory.answers[asked] = answer
            self.commit()
        return answer

    def _poll(self, request: Request, until: Until) -> Reply:
        deadline, shown = time.monotonic() + until.timeout.seconds, None
        while True:
            with self._forgetting_on_failure(HttpStatusError):
                reply = self._requester.send(request)
            with self._forgetting_on_failure():
                value = _watched(reply, request, until)
            if value in until.matches:
                return reply
            if value in until.fails:
                self.forget()
                raise reply.failure(f"`{until.path}` is `{value}`, which is in `fails`. The next run starts afresh.")
            if (left := deadline - time.monotonic()) <= 0:
                raise reply.failure(
                    f"The wait timed out: after {until.timeout}, `{until.path}` is `{value}` and not "
                    f"`{'` or `'.join(until.matches)}`. Run again to go on waiting, or raise `until.timeout`."
                )
            if value != shown:
                self._context.log.info(f"Waiting for `{until.path}`, which is `{(shown := value)}`.")
            self._requester.stop.sleep(min(until.every.seconds, left))

    def _predates_late_rows(self) -> bool:
        """Whether this attempt will settle the window, while the export is from when rows could still come."""
        context = self._context
        if not context.load.window:
            return False
        settles = shift(context.unit.window.end, context.load.window.longest_grace, context.zone)
        return self._memory.as_of < settles <= context.as_of


def _signs_in(step: Step, config: Endpoint) -> bool:
    """A sign-in is made afresh by each attempt, since its token may have expired."""
    return step.name in names_in(config.auth, config.headers, [other.headers for other in config.before])


def _watched(reply: Reply, request: Request, until: Until) -> str:
    if (not reply.size and until.path.part != "header") or reply.status in request.statuses.empty:
        return "absent"
    try:
        return to_text(reply.value_at(until.path))
    except MissingPath as error:
        if reply.status == 202:
            return "absent"
        raise reply.failure(f"{error} Check `until.path`.") from None


def _answer(reply: Reply) -> _Answer:
    if reply.size > _LARGEST_REPLY:
        raise reply.failure(f"A step's reply is past the limit of {_LARGEST_REPLY:,} bytes. Fetch data with `url`.")
    headers = {_header_key(name): value for name, value in reply.headers.itermerged()}
    text = reply.open().read().decode(reply.charset or "utf-8-sig", errors="replace")
    return _Answer(reply.url, reply.status, headers, text)


def _variable(answer: _Answer, secrets: Secrets) -> Value:
    """The reply's own fields, and beside them `body`, `headers` and `status_code`."""
    try:
        body = EXACT_JSON.decode(answer.text)
    except (msgspec.DecodeError, RecursionError):
        body = answer.text
    _register([body, answer.headers], secrets)
    own = body if isinstance(body, dict) else {}
    return {"body": body, "headers": _Headers(answer.headers), "status_code": answer.status, **own}


def _register(values: list[object], secrets: Secrets) -> None:
    while values:
        value = values.pop()
        if isinstance(value, list):
            values += value
        elif isinstance(value, dict):
            values += value.values()
            for name, item in value.items():
                if isinstance(item, str) and len(item) >= SHORTEST_SECRET and SECRET_NAME.search(name):
                    secrets.add(item)
