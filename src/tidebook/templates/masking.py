"""Finding secrets in text, also in the forms that programs and servers echo them in."""

import html
import json
import re
from base64 import b64encode, encodebytes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import quote, quote_plus

MASK = "***"
_SHORT = 4
_LONG_LINE = 8192
_JSON_LEVELS = 3
_HTML_SAFE = str.maketrans({mark: f"\\u{ord(mark):04x}" for mark in "<>&"})
_URL_SAFE = str.maketrans("+/", "-_")


@dataclass(frozen=True, slots=True)
class Forms:
    """Every spelling of some secrets. None holds a line break, so a complete line can be masked on its own."""

    anywhere: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()

    def including(self, secret: str) -> "Forms":
        secret = secret.strip()
        spellings = _spellings(secret) if len(secret) >= _SHORT else [secret]
        lines = {line.strip() for spelling in spellings for line in re.split(r"[\r\n]", spelling)}
        # The lone braces of a JSON key file tell nothing, and masking them would garble every log.
        words = {line for line in lines if 0 < len(line) < _SHORT and (line == secret or re.search(r"\w", line))}
        return Forms(self.anywhere | {line for line in lines if len(line) >= _SHORT}, self.words | words)

    @property
    def longest(self) -> int:
        return max(map(len, self.anywhere | self.words), default=0)

    def mask(self, text: str, start: int = 0, end: int | None = None) -> str:
        """Mask `text[start:end]`. The rest is context, so a secret that crosses either edge is still found."""
        end = len(text) if end is None else end
        pieces, shown = [], start
        # Secrets that overlap share one mask. Replacing them in turn would leave a piece of the second.
        for left, right in sorted(self._spans(text)):
            if shown <= left < end:
                pieces += [text[shown:left], MASK]
            if left < end:
                shown = max(shown, right)
        return "".join(pieces) + text[shown:end]

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for form in self.anywhere:
            at = -1
            while (at := text.find(form, at + 1)) >= 0:
                yield at, at + len(form)
        for word in self.words:
            if word in text:
                yield from (match.span() for match in re.finditer(rf"(?<!\w){re.escape(word)}(?!\w)", text))


class StreamMask:
    """Masks text that arrives in chunks. Only an unfinished line is held back, and of a long one only its end."""

    def __init__(self, forms: Callable[[], Forms]) -> None:
        self._forms = forms
        self._buffer = ""
        self._released = 0

    def feed(self, text: str) -> str:
        self._buffer += text
        forms = self._forms()
        end = max(self._buffer.rfind("\n"), self._buffer.rfind("\r")) + 1
        context = 0
        if len(self._buffer) - end > _LONG_LINE:
            context = forms.longest + 1
            end = max(end, len(self._buffer) - context)
        if end <= self._released:
            return ""
        masked = forms.mask(self._buffer, self._released, end)
        self._released = min(context, end)
        self._buffer = self._buffer[end - self._released :]
        return masked

    def flush(self) -> str:
        masked = self._forms().mask(self._buffer, self._released)
        self._buffer, self._released = "", 0
        return masked


def _spellings(secret: str) -> Iterator[str]:
    data = secret.encode(errors="replace")
    yield secret
    yield from (data.hex(), data.hex().upper())
    yield from (repr(secret)[1:-1], repr(secret + '"')[1:-2], repr(data)[2:-1])
    yield from (secret.replace("'", "''"), secret.replace('"', '""'), secret.replace("'", "'\\''"))
    yield secret.replace("'", "'\"'\"'")
    yield from (secret.replace("\\", "\\\\").replace("'", quoted) for quoted in ("''", "\\'"))
    yield html.escape(secret, quote=False)
    for double, single in (("&quot;", "&#x27;"), ("&quot;", "&#39;"), ("&quot;", "&apos;"), ("&#34;", "&#39;")):
        yield html.escape(secret, quote=False).replace('"', double).replace("'", single)
    # A server quotes a JSON body in a JSON string, and a gateway may quote that reply in turn.
    escaped = {secret, repr(secret)[1:-1]}
    for _ in range(_JSON_LEVELS):
        escaped = {spelling for text in escaped for spelling in _in_json(text)}
        yield from escaped
    for encoded in (quote(data), quote(data, safe=""), quote_plus(data), quote(data, safe="!*'()")):
        yield from (encoded, re.sub("%..", lambda match: match[0].lower(), encoded), quote(encoded, safe=""))
    for encoded in _base64(data):
        yield from (encoded, encoded.translate(_URL_SAFE))


def _in_json(text: str) -> Iterator[str]:
    for escaped in (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]):
        yield from (escaped, escaped.replace("/", "\\/"), escaped.translate(_HTML_SAFE))


def _base64(data: bytes) -> Iterator[str]:
    yield b64encode(data).decode()
    yield from (line for line in encodebytes(data).decode().split() if len(line) > 8)
    # Inside a longer text, such as `user:password`, only these characters depend on the secret alone.
    for offset, first in enumerate((0, 2, 3)):
        yield b64encode(bytes(offset) + data).decode()[first : (offset + len(data)) * 4 // 3]
