"""Dates and times that are declared as text, which lets in those that no calendar or clock has, such as `25:00:00`."""

from collections.abc import Collection
from contextlib import suppress

import pyarrow as pa

from tidebook.engines.session import Session
from tidebook.engines.text import parse
from tidebook.rows.types import is_moment, standard

HAVE_INVALID_TIMES = ("mysql", "postgres")
"""The dialects that need this."""


def extract_as_text(session: Session, query: str, columns: pa.Schema, names: Collection[str]) -> pa.RecordBatchReader:
    """Extract a query's rows with text for the dates and times among `names`, which are in lower case."""
    times = {
        column.name: standard(column.type)
        for column in columns
        if column.name.lower() in names and (is_moment(column.type) or pa.types.is_time(column.type))
    }
    texts = {name: session.spelling(session.quote(name), kind) for name, kind in times.items()}
    known = pa.schema(column for column in columns if column.name not in times)
    rows = session.extract(session.replacing(query, columns, texts), known)

    def respell(batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, kind in times.items():
            encoded = batch.column(name).dictionary_encode()
            texts = _respelled(encoded.dictionary, kind).take(encoded.indices)
            batch = batch.set_column(batch.schema.get_field_index(name), name, texts)
        return batch

    return pa.RecordBatchReader.from_batches(rows.schema, map(respell, rows))


def _respelled(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """A real time is spelled as it is from any other source. The rest stay as the database wrote them."""
    with suppress(ValueError):
        return parse(texts, kind).cast(pa.string())
    if getattr(kind, "tz", None):
        with suppress(ValueError):  # MySQL leaves out the zone, which is UTC.
            return parse(texts, pa.timestamp(kind.unit)).view(kind).cast(pa.string())
    if len(texts) == 1:
        return texts
    half = len(texts) // 2
    return pa.concat_arrays([_respelled(texts[:half], kind), _respelled(texts[half:], kind)])
