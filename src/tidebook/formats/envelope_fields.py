"""Fields that a document has beside its records, in a form that is easy to recognise by name."""

import re
from typing import NamedTuple

import msgspec

_NOTHING = re.compile(rb'null|false|0|-1|\[\s*\]|\{\s*\}|"(0|null|none|ok|success|false)?"', re.IGNORECASE)


class EnvelopeField(NamedTuple):
    """A field, header or XML element that may say something about the records."""

    path: str
    name: str
    """The last step of the path, in lower case and without marks."""
    value: bytes
    """The start of its JSON."""

    @property
    def is_nothing(self) -> bool:
        return bool(_NOTHING.fullmatch(self.value))

    @property
    def is_set(self) -> bool:
        return not self.is_nothing and not self.value.startswith(b"{")

    @property
    def is_flag(self) -> bool:
        return self.value in (b"true", b"false")

    @property
    def is_text(self) -> bool:
        return self.value.startswith(b'"')

    @property
    def number(self) -> int | None:
        """Its value, if that is a whole number, quoted or not."""
        return int(digits) if (digits := self.value.strip(b'"')).isdigit() else None


def plain_name(name: str) -> str:
    """One spelling for `has_more`, `hasMore` and `Has-More`."""
    return re.sub(r"[^a-z]", "", name.lower())


def text_field(path: str, name: str, text: str) -> EnvelopeField:
    is_bare = re.fullmatch(r"0|[1-9][0-9]*|true|false", text)
    return EnvelopeField(path, plain_name(name), text.encode() if is_bare else msgspec.json.encode(text))
