"""The places in a project that hold a credential. A parameter that stands in one is a secret."""

import re
from collections.abc import Iterator
from contextlib import suppress

from tidebook.config.model import EMPTY, Model, walk
from tidebook.templates import Credential, Template, Text, Url

_PASSWORD_IN_URL = re.compile(r"://[^/:@]*:([^/@]*)@")
_SECRET_HEADER = re.compile(r"authorization|cookie|token|secret|api.?key", re.IGNORECASE)


def credential_templates(section: object) -> list[Template]:
    """Without those that bring their own secret, in which a parameter only says whose it is."""
    return [
        template
        for template in _places(section)
        if not template.ciphertexts and all(path[0] != "env" for path in template.names)
    ]


def _places(section: object) -> Iterator[Template]:
    for _, part in walk(section):
        if isinstance(part, Credential):
            yield part
        elif isinstance(part, Url) and (password := _PASSWORD_IN_URL.search(part.source)):
            with suppress(ValueError):  # the match began or ended inside an expression
                yield Text(password[1])
        elif isinstance(part, Model):
            headers = getattr(part, "headers", EMPTY)
            yield from (value for name, value in headers.items() if _SECRET_HEADER.search(name))
