"""Whole columns to and from the text in which servers send and take values."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.errors import Failure
from tidebook.rows.types import is_bytes, type_name

_UUID_PARTS = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))


def from_text(name: str, texts: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return parse(texts, kind)
    except ValueError as error:
        if not pa.types.is_temporal(kind):
            raise Failure(
                f"Column `{name}` has a value that cannot be read as {kind} ({error}). "
                "Cast the column to text, or leave such values out, in a query under `sql`."
            ) from None
    value = next(text for text in texts.drop_null().to_pylist() if not _is_readable(text, kind))
    raise Failure(f"Column `{name}` has `{value}`, which is not a valid {type_name(kind)}. {way_in(name, value)}")


def way_in(name: str, *values: str) -> str:
    """How to load a column that has an invalid date or time."""
    return (
        f"To load it as null, set `nulls: {json.dumps(values)}` under `from`. To keep it, set "
        f"`columns: {{{name}: text}}`, and run with --full if the column is already loaded. Or cast it in the query."
    )


def _is_readable(text: str, kind: pa.DataType) -> bool:
    try:
        parse(pa.array([text], pa.string()), kind)
    except ValueError:
        return False
    return True


def parse(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises ValueError rather than lose anything."""
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), kind)
    if kind == pa.json_():
        return pa.ExtensionArray.from_storage(kind, texts)
    if kind == pa.uuid():
        return pa.ExtensionArray.from_storage(kind, from_hex(pc.replace_substring(texts, "-", "")).cast(pa.binary(16)))
    if pa.types.is_time(kind):
        return pc.binary_join_element_wise("1970-01-01", texts, " ").cast(pa.timestamp(kind.unit)).cast(kind)
    if pa.types.is_null(kind):
        raise ValueError("it was changed by hand before it had a type")
    return texts.cast(kind)


def to_text(values: pa.Array) -> pa.Array:
    """Bytes as hexadecimal, and times as ISO 8601 with a space and six decimals."""
    if values.type == pa.uuid():
        digits = to_text(values.storage.cast(pa.binary()))
        return pc.binary_join_element_wise(*(pc.utf8_slice_codeunits(digits, *part) for part in _UUID_PARTS), "-")
    if isinstance(values.type, pa.BaseExtensionType):
        return values.storage
    if is_bytes(values.type):
        offsets, data = _compact(values)
        return _rebuilt(
            pa.string(), values, pc.multiply_checked(offsets, pa.scalar(2, pa.int32())), data.hex().encode()
        )
    if pa.types.is_timestamp(values.type) and values.type.tz:
        # Ten times quicker than formatting in a zone, even in UTC.
        return pc.binary_join_element_wise(values.view(pa.timestamp(values.type.unit)).cast(pa.string()), "+00:00", "")
    return values.cast(pa.string())


def from_hex(texts: pa.Array) -> pa.Array:
    offsets, data = _compact(texts)
    return _rebuilt(pa.binary(), texts, pc.divide(offsets, pa.scalar(2, pa.int32())), bytes.fromhex(data.decode()))


def _compact(values: pa.Array) -> tuple[pa.Array, bytes]:
    """Offsets that start at 0, and the bytes that they point into."""
    _, offsets, data = pa.concat_arrays([values.fill_null("" if values.type == pa.string() else b"")]).buffers()
    places = pa.Array.from_buffers(pa.int32(), len(values) + 1, [None, offsets])
    return places, data[: places[-1].as_py()].to_pybytes()


def _rebuilt(kind: pa.DataType, like: pa.Array, offsets: pa.Array, data: bytes) -> pa.Array:
    values = pa.Array.from_buffers(kind, len(like), [None, offsets.buffers()[1], pa.py_buffer(data)])
    return pc.if_else(like.is_valid(), values, None) if like.null_count else values
