"""Credentials that nobody declared as such, which are known by their names."""

import re

from tidebook.templates import Secrets

SECRET_NAME = re.compile(
    r"authorization|cookie|secret|passw|signature|credential|session|jwt|^(key|sig|auth|sid)$|(api|access|private).?key"
    r"|(?<!page)(?<!page.)(?<!next)(?<!next.)(?<!continuation)(?<!continuation.)token(?!.?type)",
    re.IGNORECASE,
)
"""Of a header, a parameter or a field."""
SHORTEST_SECRET = 8
"""Masking the likes of `session=on` would garble the log."""

_FIELD = re.compile(r'("([^"]{1,60})"\s*:\s*")(?:[^"\\]|\\.)*')
_PARAMETER = re.compile(r'((?:^|[?&]|\\u0026)([\w.-]{1,60})=)[^&#"\s]*')


def redact(text: str, secrets: Secrets) -> str:
    """Mask the known secrets, and also the JSON fields and URL parameters that are named like one."""

    def hide(match: re.Match[str]) -> str:
        return f"{match[1]}***" if SECRET_NAME.search(match[2]) else match[0]

    return _PARAMETER.sub(hide, _FIELD.sub(hide, secrets.mask(text)))
