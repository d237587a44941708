"""Small steps on Arrow arrays that the rest of the package is written in."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def text(value: str | None) -> pa.Scalar:
    """Arrow takes far longer to guess the type of a Python value than to use it."""
    return pa.scalar(value, pa.string())


def number(value: int) -> pa.Scalar:
    return pa.scalar(value, pa.int64())


def present(values: pa.Array) -> int:
    return len(values) - int(values.null_count)


def any_of(mask: pa.Array) -> bool:
    return bool(mask.true_count)


def among(values: pa.Array, choices: Iterable[str]) -> pa.Array:
    return pc.is_in(values, pa.array(list(choices), pa.string()))


def only(values: pa.Array, mask: pa.Array) -> pa.Array:
    """The values, with null wherever `mask` is not true."""
    return values if mask.true_count == len(mask) else pc.if_else(mask, values, pa.scalar(None, values.type))


def without(values: pa.Array, mask: pa.Array) -> pa.Array:
    """The values, with null wherever `mask` is true."""
    return only(values, pc.invert(mask)) if any_of(mask) else values


def longest(values: pa.Array) -> int:
    return int(pc.max(pc.binary_length(values)).as_py() or 0)


def extent(values: pa.Array) -> tuple[int, int]:
    """Where a string array's bytes lie in its buffer, which it may share with others."""
    offsets = memoryview(values.buffers()[1]).cast("B")[4 * values.offset :][: 4 * len(values) + 4].cast("i")
    return offsets[0], offsets[-1]


def bytes_of(values: pa.Array) -> bytes:
    """A string array's values run together, perhaps with leftovers where one is null."""
    if not present(values):
        return b""
    start, end = extent(values)
    return bytes(values.buffers()[2].slice(start, end - start).to_pybytes())


def map_distinct(values: pa.Array, function: Callable[[Any], object], result: pa.DataType) -> pa.Array:
    """The slow way, for what Arrow has no kernel: one call for each distinct value that is not null."""
    encoded = values.dictionary_encode()
    return pa.array([function(value) for value in encoded.dictionary.to_pylist()], result).take(encoded.indices)
