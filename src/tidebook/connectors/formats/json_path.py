"""Following a path such as `results.0.items` into a JSON document, without decoding what it passes."""

import re

import msgspec

from tidebook.errors import Failure, suggest

_WHOLE = msgspec.json.Decoder(msgspec.Raw)
_LEVEL = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])


class MissingPath(Failure):
    """The document is JSON, but has nothing at the path."""


def find(document: bytes | bytearray | memoryview | msgspec.Raw, path: str) -> msgspec.Raw:
    """An empty path, or `.`, is the whole document. Raises msgspec.DecodeError if that is not JSON."""
    steps = path.split(".") if path.strip(".") else []
    if not steps:
        return _WHOLE.decode(document)
    value, done = msgspec.Raw(document), 0
    while done < len(steps):
        place = f"`{'.'.join(steps[:done])}`" if done else "the document"
        try:
            level = _LEVEL.decode(value)
        except msgspec.ValidationError:
            found = bytes(memoryview(_WHOLE.decode(value))[:40]).decode(errors="replace")
            raise MissingPath(f"There is nothing at `{path}`: {place} is {found}.") from None
        if isinstance(level, list):
            step = steps[done]
            if not re.fullmatch(r"-?[0-9]{1,9}", step) or not -len(level) <= int(step) < len(level):
                raise MissingPath(f"There is nothing at `{path}`: {place} is a list of {len(level):,}.")
            value, done = level[int(step)], done + 1
            continue
        # A name may itself hold dots, as `@odata.nextLink` does, so the longest that fits is taken.
        end = next((end for end in range(len(steps), done, -1) if ".".join(steps[done:end]) in level), None)
        if end is None:
            hint = suggest(steps[done], list(level)[:30])
            raise MissingPath(f"There is nothing at `{path}`: {place} has no `{steps[done]}`.{hint}")
        value, done = level[".".join(steps[done:end])], end
    return value
