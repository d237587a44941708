"""Follows a path such as `results.0.items` into a JSON document, without decoding the values on the way."""

import re
from functools import cached_property

import msgspec

from tidebook.errors import Failure, suggest

_WHOLE = msgspec.json.Decoder(msgspec.Raw)
_LEVEL = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])


class MissingPath(Failure):
    """The document is JSON, but has nothing at the path."""


class Node:
    """A raw JSON value. It is scanned once, however many paths lead through it."""

    def __init__(self, text: bytes | bytearray | memoryview | msgspec.Raw) -> None:
        self.text = memoryview(text)

    def start(self, size: int) -> bytes:
        return bytes(self.text[:size])

    @cached_property
    def members(self) -> "dict[str, Node] | list[Node] | None":
        """The fields of an object or items of an array, or else None. Raises msgspec.DecodeError for invalid JSON."""
        try:
            level = _LEVEL.decode(self.text)
        except msgspec.ValidationError:
            return None
        return list(map(Node, level)) if isinstance(level, list) else {name: Node(raw) for name, raw in level.items()}

    def find(self, path: str) -> msgspec.Raw:
        """Return the value at a path. An empty path, or `.`, is the whole document.

        Raises MissingPath, or msgspec.DecodeError for invalid JSON.
        """
        steps = path.split(".") if path.strip(".") else []
        if not steps:
            return _WHOLE.decode(self.text)
        node, done = self, 0
        while done < len(steps):
            place = f"`{'.'.join(steps[:done])}`" if done else "the document"
            if (level := node.members) is None:
                found = bytes(memoryview(node.find(""))[:40]).decode(errors="replace")
                raise MissingPath(f"There is nothing at `{path}`: {place} is {found}.")
            if isinstance(level, list):
                step = steps[done]
                if not re.fullmatch(r"-?[0-9]{1,9}", step) or not -len(level) <= int(step) < len(level):
                    raise MissingPath(f"There is nothing at `{path}`: {place} is a list of {len(level):,}.")
                node, done = level[int(step)], done + 1
                continue
            # A name may itself hold dots, as `@odata.nextLink` does, so the longest that fits is taken.
            end = next((end for end in range(len(steps), done, -1) if ".".join(steps[done:end]) in level), None)
            if end is None:
                hint = suggest(steps[done], list(level)[:30])
                raise MissingPath(f"There is nothing at `{path}`: {place} has no `{steps[done]}`.{hint}")
            node, done = level[".".join(steps[done:end])], end
        return msgspec.Raw(node.text)
