"""The ways in which sending an alert fails. Any other error is treated as `ChannelUnavailable`."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from tidebook.errors import Failure
from tidebook.templates import Secrets
from tidebook.wording import brief


class ChannelUnavailable(Failure):
    """The channel cannot take any alert now, so all of its alerts wait for the next run."""


class Rejected(Failure):
    """The service rejected this alert for a reason that may pass, such as a wrong token. It is retried for a day."""


class PermanentlyRejected(Failure):
    """The service will never accept this alert as it is. It is tried once more, shortened."""


def error_for_status(status: int, message: str) -> Failure:
    """Classify an HTTP error status."""
    if status in (407, 408, 429, 502, 503, 504):
        return ChannelUnavailable(message)
    return PermanentlyRejected(message) if 400 <= status < 500 and status not in (401, 403, 404) else Rejected(message)


def masked_excerpt(reply: str, credentials: Iterable[str]) -> str:
    """The start of a service's reply, on one line. Any part of a URL may be its token, so every part is masked."""
    parts = Secrets()
    for credential in credentials:
        for part in re.findall(r"[^\s/:@?&=,#]{4,}", credential):
            parts.add(part)
            parts.add(unquote(part))
    return brief(re.sub(r"[\s\x00-\x1f]+", " ", parts.mask(reply)).strip(), 200)
