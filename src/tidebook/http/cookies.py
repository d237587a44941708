"""The cookies of one unit's requests."""

import threading
from collections import defaultdict
from email.message import Message
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from tidebook.http.messages import Reply
from tidebook.http.redaction import SHORTEST_SECRET
from tidebook.http.urls import Origin, origin_of

if TYPE_CHECKING:
    from http.cookiejar import CookieJar

_MOST_MASKED = 10  # Load balancers set a new value with every reply, and each secret slows all masking.


class Cookies:
    """Each origin has its own jar, because cookies by themselves cross ports, schemes and subdomains."""

    def __init__(self) -> None:
        self._jars: dict[Origin, CookieJar] = {}
        self._lock = threading.Lock()
        self._masked: defaultdict[str, set[str]] = defaultdict(set)
        self.received = 0

    def keep(self, reply: Reply) -> None:
        if not (lines := reply.headers.getlist("set-cookie")):
            return
        from http.cookiejar import CookieJar
        from urllib.request import Request

        headers = Message()
        for line in lines:
            headers["Set-Cookie"] = line
        response: Any = SimpleNamespace(info=lambda: headers)
        with self._lock:
            self.received += len(lines)
            jar = self._jars.setdefault(origin_of(reply.url), CookieJar())
            jar.extract_cookies(response, Request(reply.url))
            for cookie in jar:
                masked = self._masked[cookie.name]
                if cookie.value and len(cookie.value) >= SHORTEST_SECRET and len(masked) < _MOST_MASKED:
                    masked.add(cookie.value)
                    reply.secrets.add(cookie.value.strip('"'))

    def header(self, origin: Origin, url: str) -> str | None:
        if (jar := self._jars.get(origin)) is None:
            return None
        from urllib.request import Request

        request = Request(url)
        with self._lock:
            jar.add_cookie_header(request)
        return request.get_header("Cookie")
