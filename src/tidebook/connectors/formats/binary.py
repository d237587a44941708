"""Parquet, ORC and Avro, which carry their own types."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import pyarrow as pa

from tidebook.connectors.formats.input import Input
from tidebook.connectors.formats.limits import MB, check_columns
from tidebook.connectors.rows import Origin, python_batch, typed_batch
from tidebook.errors import Failure, TidebookError, needs_extra

_BATCH_BYTES = 8 * MB


def read_parquet(source: Input) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    stream = source.seekable()
    with damage(source, "Parquet"):
        file = pq.ParquetFile(stream, buffer_size=MB, pre_buffer=False, page_checksum_verification=True)
        size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        rows = min(max(_BATCH_BYTES * file.metadata.num_rows // (size or 1), 1), 2**16)
        yield from _typed(source, file.schema_arrow, file.iter_batches(rows))


def read_orc(source: Input) -> Iterator[pa.RecordBatch]:
    from pyarrow import orc

    stream = source.seekable()
    with damage(source, "ORC"):
        file = orc.ORCFile(stream)
        yield from _typed(source, file.schema, map(file.read_stripe, range(file.nstripes)))


def read_avro(source: Input) -> Iterator[pa.RecordBatch]:
    with needs_extra("avro", "Reading Avro"):
        import fastavro

    number = 1
    with damage(source, "Avro"):
        reader = fastavro.reader(source.stream)
    while True:
        with damage(source, "Avro"):
            records = list(islice(reader, 10_000))
        if not records:
            return
        yield python_batch(records, Origin(source.name, number, "record"))
        number += len(records)


def _typed(source: Input, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    check_columns(len(schema), source.name)
    number = 1
    for batch in batches:
        yield typed_batch(batch, Origin(source.name, number, "row"))
        number += batch.num_rows
    if number == 1:
        yield pa.RecordBatch.from_pylist([], schema)


@contextmanager
def damage(source: Input, format: str) -> Iterator[None]:
    """The libraries raise errors of many kinds for bytes that are not what they expect."""
    try:
        yield
    except (TidebookError, ConnectionError, TimeoutError):
        raise
    except Exception as error:
        reason = str(error).strip().rstrip(".") or type(error).__name__
        raise Failure(
            f"{source.name} cannot be read as {format}: {reason}. If it is cut short, get it again; else set `format`."
        ) from None
