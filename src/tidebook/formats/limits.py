"""The limits on input. Each is far above real use, and docs/reference/formats.md states it."""

import pyarrow as pa

from tidebook.errors import Failure
from tidebook.rows.batches import MAX_COLUMNS

MB = 2**20

LONGEST_RECORD = 32 * MB
DEEPEST_NESTING = 100
LARGEST_DOCUMENT = 256 * MB
"""For what cannot be streamed: a JSON document that is not an array, and an unpacked workbook."""
MAX_CELLS = 20_000_000
MAX_ELEMENTS = 500_000
GREATEST_RATIO = 500
FREE_EXPANSION = 100 * MB
"""Compressed data may grow to this size whatever its ratio."""


def check_record(size: int, place: str, hint: str) -> None:
    if size > LONGEST_RECORD:
        raise Failure(f"{place} is longer than the limit of {LONGEST_RECORD // MB} MB. {hint}")


def check_rows(batch: pa.RecordBatch, name: str) -> None:
    """Raise Failure if any row is over the size limit. It bisects the batch, skipping halves that are under it."""
    if batch.get_total_buffer_size() <= LONGEST_RECORD:
        return
    if batch.num_rows == 1:
        # A slice of a dictionary has all of its values.
        cells = (one.dictionary_decode() if pa.types.is_dictionary(one.type) else one for one in batch.columns)
        check_record(sum(cell.nbytes for cell in cells), f"A row of {name}", "Split it at its source.")
    elif batch.num_rows and batch.nbytes > LONGEST_RECORD:
        check_rows(batch[: batch.num_rows // 2], name)
        check_rows(batch[batch.num_rows // 2 :], name)


def check_columns(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise Failure(f"{name} has more than the limit of {MAX_COLUMNS:,} columns. Check its `format`, or split it.")


def check_expansion(packed: int, unpacked: int, name: str) -> None:
    if unpacked > max(FREE_EXPANSION, packed * GREATEST_RATIO):
        raise Failure(
            f"{name} unpacks to more than the limit of {GREATEST_RATIO} times its size. "
            "If the file is valid, unpack it first and load the result."
        )


def too_deep(name: str) -> Failure:
    return Failure(f"{name} is nested deeper than the limit of {DEEPEST_NESTING} levels. Flatten it at its source.")
