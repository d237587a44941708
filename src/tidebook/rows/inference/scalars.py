"""Parses booleans, times of day, durations, UUIDs, JSON and bytes from text, and writes any typed value as text."""

from datetime import time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tidebook.rows.arrays import among, map_distinct, only
from tidebook.rows.inference.conversion import Step, all_null, unchanged
from tidebook.rows.inference.patterns import SPACES
from tidebook.rows.json_values import to_json, unquote, valid_json
from tidebook.rows.types import JSON, is_bytes

_TRUE = ("true", "t", "yes", "y", "1")
_FALSE = ("false", "f", "no", "n", "0")
_CLOCK = r"^[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6}0*)?)?$"
_DURATION = r"^-?[0-9]{1,6}:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?$"
_UUID = "^[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){4}[0-9a-fA-F]{8}$"


def reader_for(kind: pa.DataType, *, lenient: bool) -> Step:
    """Return the parser for a type. `lenient` is for declared types, and accepts booleans such as `y` and `0`."""
    if kind == pa.string():
        return unchanged
    if kind == JSON:
        return lambda values: as_json(valid_json(values))
    if kind == pa.bool_():
        return lambda values: read_booleans(values, lenient=lenient)
    if kind == pa.uuid():
        return _read_uuids
    if types.is_duration(kind):
        return lambda values: read_durations(values).cast(kind)
    if types.is_interval(kind):
        return lambda values: map_distinct(read_durations(values).view(pa.int64()), lambda n: (0, 0, n * 1000), kind)
    if types.is_time(kind):
        return lambda values: _read_times(values).cast(kind)
    return (lambda values: values.cast(kind)) if is_bytes(kind) else all_null(kind)


def is_boolean(text: str, *, lenient: bool) -> bool:
    return text.strip(SPACES).lower() in ((*_TRUE, *_FALSE) if lenient else ("true", "false"))


def read_booleans(values: pa.Array, *, lenient: bool = False) -> pa.Array:
    encoded = values.dictionary_encode()
    words = pc.ascii_lower(pc.utf8_trim(encoded.dictionary, SPACES))
    true, false = (among(words, choices if lenient else choices[:1]) for choices in (_TRUE, _FALSE))
    return only(true, pc.or_(true, false)).take(encoded.indices)


def read_durations(values: pa.Array) -> pa.Array:
    """Parse hours, minutes and seconds, as in 25:00:00."""
    return map_distinct(only(values, pc.match_substring_regex(values, _DURATION)), _duration, pa.duration("us"))


def _duration(written: str) -> timedelta:
    hours, minutes, seconds = map(float, written.lstrip("-").split(":"))
    return timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if written[0] == "-" else 1)


def as_json(values: pa.Array) -> pa.Array:
    """Give JSON text the JSON type, without checking it."""
    return pa.ExtensionArray.from_storage(JSON, values)


def as_text(values: pa.Array) -> pa.Array:
    """Write typed values as text that parses back to the same values. Bytes that are not UTF-8 become null."""
    kind = values.type
    if kind == JSON:
        return values.storage
    if kind == pa.uuid():
        return map_distinct(values.storage, lambda raw: str(UUID(bytes=raw)), pa.string())
    if is_bytes(kind):
        return map_distinct(values, _decode, pa.string())
    if types.is_nested(kind) or types.is_duration(kind) or types.is_interval(kind):
        return unquote(to_json(values))
    return values.cast(pa.string())


def _decode(raw: bytes) -> str | None:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return None


def _read_uuids(values: pa.Array) -> pa.Array:
    valid = only(values, pc.match_substring_regex(values, _UUID))
    raw = map_distinct(pc.replace_substring(valid, "-", ""), bytes.fromhex, pa.binary(16))
    return pa.ExtensionArray.from_storage(pa.uuid(), raw)


def _read_times(values: pa.Array) -> pa.Array:
    return map_distinct(only(values, pc.match_substring_regex(values, _CLOCK)), _time, pa.time64("us"))


def _time(written: str) -> time | None:
    try:
        return time.fromisoformat(written if written[2] == ":" else f"0{written}")
    except ValueError:
        return None


def iso_span(months: int, days: int, nanoseconds: int) -> str:
    """Format an interval as an ISO 8601 duration."""
    return f"P{months}M{days}DT{Decimal(nanoseconds).scaleb(-9).normalize():f}S"
