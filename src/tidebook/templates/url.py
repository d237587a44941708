"""URL templates, for requests and connections."""

import re
from urllib.parse import quote, unquote

from tidebook.templates.scope import Scope
from tidebook.templates.template import HOLE, Template, nul_free_text, rendering
from tidebook.templates.values import describe

_SCHEME = r"(?:[A-Za-z][\w+.:-]*:)?//"
_IN_AUTHORITY = re.compile(rf"{_SCHEME}(?:[^/?#]*@)?([^/?#@]*)")
_WHOLE_HOST = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]+)?")
_PASSWORDS = (
    re.compile(rf"^{_SCHEME}[^:/?#]*:([^/?#]*)@"),
    # A password that was pasted in unencoded breaks the URL, and the error that follows would show it.
    re.compile(rf"^{_SCHEME}[^:/?#@\[]*:(?![0-9]*(?:[/?#]|$))([^@]*[/?#].*|[^/?#]*@[^:/?#]*/[^?]*)@"),
    re.compile(r"[?&;](?:\w*password|passwd|pwd)=([^&;#]*)", re.IGNORECASE),
)


class Url(Template):
    """A URL in which each value is encoded for the part that it stands in. Rendering masks any password in it."""

    def render(self, scope: Scope) -> str:
        outline, slots = self._outline(scope)
        url, *texts = outline.split(HOLE)
        for position, slot in enumerate(slots):
            text = nul_free_text(slot, scope)
            with rendering(slot, scope):
                if slot is self.parts[0] and position == 0:
                    url = _check_base(text, texts[0])
                else:
                    url += _encode(text, url, HOLE.join(texts[position:]))
            url += texts[position]
        for pattern in _PASSWORDS:
            for password in pattern.findall(url):
                scope.secrets.add(password)
                scope.secrets.add(unquote(password))
        return url


def _check_base(text: str, after: str) -> str:
    """Check a value that starts the URL. It is not encoded, since it holds the scheme and the host."""
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("a URL cannot hold a line break or other control character. If it ends in one, add `.trim()`.")
    if not text:
        raise ValueError("the value starts the URL, and is empty. Set it to the URL's base.")
    return text.removesuffix("/") if after.startswith("/") and not text.endswith("//") else text


def _encode(text: str, before: str, after: str) -> str:
    if "?" in before or "#" in before:
        return quote(text, safe="")
    authority = _IN_AUTHORITY.fullmatch(before)
    if not authority:
        return _encode_segment(text, before, after)
    rest = re.split("[/?#]", after)[0]
    if "@" in rest:
        return quote(text, safe="")
    host = authority[1]
    if text.startswith("/") and re.search(r"[\w\]]$", host) and not rest:
        # `${base}${path}`: the slash ends the host, so what follows can only be a path.
        return "/".join(segment and _encode_segment(segment, "", "") for segment in text.split("/"))
    return _check_host(text, host, rest)


def _encode_segment(text: str, before: str, after: str) -> str:
    whole = before.rpartition("/")[2] + text + re.split("[/?#]", after)[0]
    if whole in ("", ".", ".."):
        raise ValueError(
            f"a part of the path would be {f'`{whole}`' if whole else 'empty'}, which names another resource. "
            "If that is meant, add `.raw`."
        )
    return quote(text, safe="")


def _check_host(text: str, before: str, after: str) -> str:
    if ":" in before.rpartition("]")[2]:
        fits = re.fullmatch(r"[0-9]+", text)
    elif not before and not after:
        fits = _WHOLE_HOST.fullmatch(text)
    elif before and not before.endswith(".") and not after.startswith("."):
        fits = re.fullmatch(r"[\w-]*", text)  # With a dot, `example.com${x}` could end in any domain.
    else:
        fits = re.fullmatch(r"[\w.-]*|\[[0-9A-Fa-f:.]+\]", text)
    if not fits:
        raise ValueError(
            f"{describe(text)} is not valid in the host or port of a URL. "
            "To supply more of the URL, put the expression at its very start."
        )
    return text
