"""Reads ORC and Avro, and has the helpers that all binary formats share."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import pyarrow as pa

from tidebook.errors import Failure, TidebookError, needs_extra
from tidebook.formats.input import Input
from tidebook.formats.limits import check_columns
from tidebook.rows.batches import Origin, typed_batch
from tidebook.rows.records import python_batch


def read_orc(source: Input) -> Iterator[pa.RecordBatch]:
    from pyarrow import orc

    stream = source.seekable()
    with explain_read_errors(source, "ORC"):
        file = orc.ORCFile(stream)
        yield from numbered(source, file.schema, map(file.read_stripe, range(file.nstripes)))


def read_avro(source: Input) -> Iterator[pa.RecordBatch]:
    with needs_extra("avro", "Reading Avro"):
        import fastavro

    number = 1
    with explain_read_errors(source, "Avro"):
        reader = fastavro.reader(source.stream)
    while True:
        with explain_read_errors(source, "Avro"):
            records = list(islice(reader, 10_000))
        if not records:
            return
        yield python_batch(records, Origin(source.name, number, "record"))
        number += len(records)


def numbered(source: Input, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Annotate typed batches with their row numbers. A file with no rows yields one empty batch, for its schema."""
    check_columns(len(schema), source.name)
    number = 1
    for batch in batches:
        yield typed_batch(batch, Origin(source.name, number, "row"))
        number += batch.num_rows
    if number == 1:
        yield pa.RecordBatch.from_pylist([], schema)


@contextmanager
def explain_read_errors(source: Input, format: str) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into a Failure. Network errors pass through."""
    try:
        yield
    except (TidebookError, ConnectionError, TimeoutError):
        raise
    except Exception as error:
        reason = str(error).strip().rstrip(".") or type(error).__name__
        raise Failure(
            f"{source.name} cannot be read as {format}: {reason}. If it is cut short, get it again; else set `format`."
        ) from None
