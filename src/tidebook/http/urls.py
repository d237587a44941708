"""URLs: where they lead, and how to extend them without respelling what a server wrote."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote_plus, urlencode, urljoin

from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from tidebook.errors import Failure

Pairs: TypeAlias = tuple[tuple[str, str], ...]

_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}" + ("" if _PORTS[self.scheme] == self.port else f":{self.port}")

    def admits(self, other: "Origin") -> bool:
        """Whether credentials meant for this origin may go to the other: itself, or itself over TLS."""
        return other == self or (self == ("http", other.host, 80) and other == ("https", self.host, 443))


def origin_of(url: str) -> Origin:
    """Read by the parser that makes the connection, so that the two cannot disagree about the host."""
    try:
        parts = parse_url(url)
    except LocationParseError:
        parts = None
    if not parts or parts.scheme not in _PORTS or not parts.host:
        raise Failure(f"`{url}` is not an HTTP address. It must start with https:// or http:// and name a host.")
    return Origin(parts.scheme, parts.host, parts.port or _PORTS[parts.scheme])


def is_absolute(url: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]*://", url))


def under(base: str, path: str) -> str:
    """Unlike a link, a path in the config keeps the base's own path and query."""
    root, _, query = base.partition("?")
    url = f"{root.rstrip('/')}/{path.lstrip('/')}" if path and not path.startswith("?") else root + path
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def resolve_link(base: str, link: str) -> str:
    try:
        return urljoin(base, link.strip()).partition("#")[0]
    except ValueError:
        raise Failure(f"The server gave the link `{link}`, which is not a URL. Check where it is read from.") from None


def query_of(url: str) -> Pairs:
    return tuple(map(_pair, filter(None, url.partition("?")[2].split("&"))))


def without(url: str, unwanted: Callable[[str, str], bool]) -> str:
    root, _, query = url.partition("?")
    kept = [field for field in query.split("&") if field and not unwanted(*_pair(field))]
    return f"{root}?{'&'.join(kept)}" if kept else root


def with_query(url: str, pairs: Iterable[tuple[str, str]]) -> str:
    """Each name replaces any that the URL already holds."""
    if not (added := list(pairs)):
        return url
    names = {name for name, _ in added}
    rest = without(url, lambda name, _: name in names)
    return f"{rest}{'&' if '?' in rest else '?'}{urlencode(added, quote_via=quote)}"


def _pair(field: str) -> tuple[str, str]:
    name, _, value = field.partition("=")
    return unquote_plus(name), unquote_plus(value)
