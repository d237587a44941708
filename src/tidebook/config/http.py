"""The config sections of HTTP sources, destinations and connections."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, TypeAlias

from tidebook.config.auth import Auth, HeaderName, Tls
from tidebook.config.connectors import DestinationConfig
from tidebook.config.formats import Reading
from tidebook.config.model import EMPTY, Complaint, Model, Parsed, names_in
from tidebook.config.pagination import Pagination, ReplySpot
from tidebook.config.scalars import Json, Positive, TimeLimit, Variable
from tidebook.templates import Header, Text, Url
from tidebook.times import HOUR, SECOND, Duration

_PERIODS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "day": 86400}
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD")


def _parse_rate(text: str) -> float:
    """Convert a rate such as `10/s` to the seconds between two requests."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?/ ?([1-9][0-9]{0,5})? ?([a-z]+)", text)
    if not match or match[3] not in _PERIODS or not float(match[1]):
        raise ValueError(f"`{text}` is not a rate. Write one such as 10/s, 600/min, 5000/h or 100/15min.")
    return int(match[2] or 1) * _PERIODS[match[3]] / float(match[1])


def _parse_method(text: str) -> str:
    if text.upper() not in _METHODS:
        raise ValueError(f"`{text}` is not a method. Choose from: {', '.join(_METHODS)}.")
    return text.upper()


def _parse_status(text: str) -> int:
    if not re.fullmatch(r"[2-5][0-9][0-9]", text):
        raise ValueError(f"`{text}` is not an HTTP status. Write a number from 200 to 599.")
    return int(text)


def _parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,8}) ?([KMGT])B", text, re.IGNORECASE)):
        raise ValueError(f"`{text}` is not a size. Write one such as 500MB or 20GB.")
    return int(match[1]) * int(1000 ** ("KMGT".index(match[2].upper()) + 1))


Rate: TypeAlias = Annotated[float, Parsed(_parse_rate)]
Method: TypeAlias = Annotated[str, Parsed(_parse_method)]
Status: TypeAlias = Annotated[int, Parsed(_parse_status, ("integer",))]
Size: TypeAlias = Annotated[int, Parsed(_parse_size)]
Fields: TypeAlias = Mapping[str, tuple[Text, ...] | None]


class HttpSettings(Model):
    """The settings of a connection to an API, apart from its URL. A `from` or `to` section may have them too."""

    auth: Annotated[Auth | None, "Credentials. They go to this URL's origin only."] = None
    headers: Annotated[Mapping[HeaderName, Header], "Headers. They go to this URL's origin only."] = EMPTY
    origins: Annotated[tuple[Url, ...], "More origins that may be sent the credentials and headers."] = ()
    tls: Annotated[Tls, "A custom certificate authority, and a client certificate."] = Tls()
    rate: Annotated[Rate | None, "The most requests in a period, across threads, such as 10/s."] = None
    timeout: Annotated[TimeLimit, "How long to wait for more data. Default: PT1M."] = Duration(micros=60 * SECOND)
    attempts: Annotated[Positive, "How many times a request is tried, if its errors are transient."] = 4
    max_size: Annotated[Size, "The largest reply, after decompression. Default: 10GB."] = 10 * 1000**3


class Statuses(Model):
    """`statuses`: overrides what HTTP statuses mean."""

    empty: Annotated[tuple[Status, ...], "Statuses that mean no rows, or nothing left to do."] = ()
    failed: Annotated[tuple[Status, ...], "Statuses that fail at once."] = ()
    retry: Annotated[tuple[Status, ...], "Statuses that mean the request had no effect, and may work later."] = ()

    def complaints(self) -> Iterator[Complaint]:
        listed = [*set(self.empty), *set(self.failed), *set(self.retry)]
        for status in {status for status in listed if listed.count(status) > 1}:
            yield "", f"The status {status} is in more than one of `empty`, `failed` and `retry`. Keep it in one."


class HttpCall(Model):
    """The keys of one request."""

    url: Annotated[Url, "The address, or a path under the connection's."]
    method: Annotated[Method | None, "Default: POST under `to` or with a body, else GET."] = None
    query: Annotated[Fields, "Query parameters. A list repeats the parameter."] = EMPTY
    headers: Annotated[Mapping[HeaderName, Header], "Headers. They go to this URL's origin only."] = EMPTY
    json: Annotated[Json, "A JSON body."] = None
    form: Annotated[Fields, "A URL-encoded body."] = EMPTY
    statuses: Annotated[Statuses, "Overrides what particular statuses mean."] = Statuses()
    repeatable: Annotated[bool | None, "Whether the request is safe to repeat if the server may have acted on it."] = (
        None
    )

    @property
    def verb(self) -> str:
        """The method, with its default applied."""
        return self.method or ("POST" if self.given("json") or self.form else "GET")

    @property
    def may_repeat(self) -> bool:
        """`repeatable`, with its default applied."""
        return self.verb not in ("POST", "PATCH") if self.repeatable is None else self.repeatable

    def complaints(self) -> Iterator[Complaint]:
        yield from super().complaints()
        if self.given("json") and self.form:
            yield "form", "A request has one body, and this has `json` too. Keep one."


def _address_complaints(call: HttpCall, connection: str | None) -> Iterator[Complaint]:
    opening = call.url.parts[0] if call.url.parts else ""
    if not isinstance(opening, str) or re.match("https?://", opening, re.IGNORECASE):
        return
    if not connection or re.match(r"\w+://", opening):
        yield "url", "A `url` starts with https:// or http://, or is a path under a `connection`. Write one of those."


class Until(Model):
    """`until`: makes a step poll until its reply holds a value."""

    path: Annotated[ReplySpot, "The path in the reply, or `header:NAME`, of the value to watch."]
    matches: Annotated[tuple[str, ...], "The whole value that ends the wait, or a list of them."]
    fails: Annotated[tuple[str, ...], "Values that fail the unit."] = ()
    every: Annotated[TimeLimit, "The wait between requests. Default: PT5S."] = Duration(micros=5 * SECOND)
    timeout: Annotated[TimeLimit, "The longest wait. Default: PT1H."] = Duration(micros=HOUR)

    def complaints(self) -> Iterator[Complaint]:
        if not self.matches:
            yield "matches", "`matches` is empty, so the wait would never end. Give it a value."
        for value in set(self.matches) & set(self.fails):
            yield "fails", f"`{value}` is both in `matches` and in `fails`. Keep it in one."


class Step(HttpCall):
    """A request under `before`."""

    name: Annotated[Variable | None, "The variable that holds the reply in later requests."] = None
    until: Annotated[Until | None, "Repeat the request until its reply holds a value."] = None

    @property
    def may_repeat(self) -> bool:
        return super().may_repeat or (self.repeatable is None and self.until is not None)


class Endpoint(HttpCall, HttpSettings):
    """The keys that an HTTP source and an HTTP destination share: a request, its settings and the steps before it."""

    connection: Annotated[str | None, "A connection that supplies the base URL and credentials."] = None
    before: Annotated[tuple[Step, ...], "Requests to make first, in order, such as to sign in or to wait."] = ()

    @property
    def step_names(self) -> list[str]:
        return [step.name for step in self.before if step.name]

    @property
    def request_names(self) -> set[str]:
        """The variables that differ from one request to the next."""
        return set()

    def variables(self) -> Iterator[str]:
        yield from self.step_names
        yield from self.request_names

    def complaints(self) -> Iterator[Complaint]:
        yield from super().complaints()
        yield from _address_complaints(self, self.connection)
        names = self.step_names
        for name in {name for name in names if names.count(name) > 1}:
            yield "before", f"Two steps are named `{name}`. Rename one."
        for position, step in enumerate(self.before):
            for name in names_in(step) & {later.name for later in self.before[position:]}:
                yield "before", f"Step {position + 1} uses `{name}`, which has no reply by then. Reorder the steps."
            for _, message in _address_complaints(step, self.connection):
                yield "before", f"In step {position + 1}: {message}"


class HttpSource(Endpoint, Reading):
    """`from: {url}`: reads rows from an API."""

    TAGS = ("url",)
    CONNECTOR = "tidebook.sources.http.source:HttpReader"

    paginate: Annotated[
        Literal["link", "none"] | Pagination | None, "How a page leads to the next. Default: by the Link header."
    ] = None
    missing_records: Annotated[
        Literal["failed", "empty"], "What it means if `records` is absent from a reply, or null."
    ] = "failed"
    allow_partial: Annotated[
        bool, "Load replies that say they are incomplete, or that count more rows than their pages hold."
    ] = False

    @property
    def pagination(self) -> Pagination:
        return self.paginate if isinstance(self.paginate, Pagination) else Pagination()

    @property
    def is_paginated(self) -> bool:
        """Whether `paginate` names a style. By default a Link header is followed, but none is expected."""
        return self.paginate not in (None, "none")

    @property
    def may_repeat(self) -> bool:
        """A paginated request only reads, whatever its method."""
        return super().may_repeat or (self.repeatable is None and self.is_paginated)

    def variables(self) -> Iterator[str]:
        yield from super().variables()
        yield "page"

    def complaints(self) -> Iterator[Complaint]:
        yield from super().complaints()
        for key, spot in self.pagination.parameters.items():
            if spot.part in ("json", "form") and not getattr(self, spot.part) and self.verb == "GET":
                yield "paginate", f"`{key}` puts its value in the body, and a GET has none. Add `method: POST`."
        if self.format == "raw" and self.is_paginated:
            yield "paginate", "A raw reply is one file, so it has no pages. Remove `paginate`, or name a format."


class Responses(Model):
    """`responses`: the table that records what an HTTP destination sent and received."""

    SHORT = "table"

    table: Annotated[Text, "The table, as `name` or `schema.name`."]
    connection: Annotated[str, "The database that holds the table."] = "warehouse"


class HttpDestination(Endpoint, DestinationConfig):
    """`to: {url}`: sends rows to an API."""

    TAGS = ("url",)
    CONNECTOR = "tidebook.destinations.http.egress:HttpWriter"
    KEEPS_RECEIPTS = False

    batch: Annotated[Positive | None, "Rows in a request, as `${rows}`. Default: one at a time, as `${row}`."] = None
    responses: Annotated[Responses | None, "A table that gets each request's rows, status and reply."] = None
    idempotency_header: Annotated[
        HeaderName, "The header that carries each request's key, or `none` if the API has no such header."
    ] = "Idempotency-Key"

    @property
    def verb(self) -> str:
        return self.method or "POST"

    @property
    def may_repeat(self) -> bool:
        return super().may_repeat or (self.repeatable is None and self.idempotency_header != "none")

    @property
    def sql_connection(self) -> str:
        """The database in which replies and refused rows are stored."""
        return self.responses.connection if self.responses else "warehouse"

    @property
    def is_remote(self) -> bool:
        return True

    @property
    def is_one_table(self) -> bool:
        return False

    @property
    def layout(self) -> str:
        return "requests"

    @property
    def request_names(self) -> set[str]:
        return {"rows" if self.batch else "row", "idempotency_key"}

    def complaints(self) -> Iterator[Complaint]:
        yield from super().complaints()
        if self.batch and self.has_template and "rows" not in names_in(self):
            yield "batch", 'The request does not use `${rows}`, so no row would be sent. Put "${rows}" in its body.'
        if names_in(self.before, self.auth) & {"row", "rows"}:
            yield "", "`before` and `auth` serve a whole unit, so they cannot use its rows. Use `each_row` for that."

    @property
    def has_template(self) -> bool:
        """Whether the body is configured. If not, the rows themselves are the body."""
        return self.given("json") or bool(self.form)
