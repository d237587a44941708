"""The elements and attributes round the records of an XML reply."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tidebook.config.formats import Reading
from tidebook.formats.envelope_fields import EnvelopeField, text_field

_DEEPEST = 4


def xml_signs(document: bytes, reading: Reading) -> list[EnvelopeField]:
    """Call this once the records have been read, which shows that lxml is there and the document is sound."""
    from lxml import etree

    encoding = reading.encoding if reading.given("encoding") else None
    root = etree.fromstring(document, etree.XMLParser(resolve_entities=False, encoding=encoding))
    record = re.split("[./]", (reading.records or "").strip("./"))[-1]
    # With no `records`, everything below the root is a record or leads to one.
    return [] if _local(root.tag) == record else list(_around(root, "", record, _DEEPEST if record else 0))


def _around(element: Any, prefix: str, record: str, depth: int) -> Iterator[EnvelopeField]:
    for name, text in element.items():
        yield text_field(prefix + _local(name), _local(name), text)
    children = element.xpath("*[local-name() != $record]", record=record) if depth else []
    counts = Counter(child.tag for child in children)
    for child in children:
        path = prefix + (name := _local(child.tag))
        if child.get("href") and "next" in (name, child.get("rel")):
            yield text_field(path, "next", child.get("href"))
        elif counts[child.tag] == 1 and not child.get("rel"):
            if not len(child):
                yield text_field(path, name, (child.text or "").strip())
            yield from _around(child, f"{path}.", record, depth - 1)


def _local(name: str) -> str:
    return name.rpartition("}")[2]
