"""Reduces texts to digit patterns: `-0.25` becomes `-0.99`, and `2024-01-31` becomes `9999-99-99`.

Every digit becomes 9, except a leading zero. A million cells have only a few patterns, and those decide the type, so
the inference rules can be plain Python and still cover every cell.
"""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.rows.arrays import any_of, bytes_of, extent, present

NULL_MARKERS = frozenset({"", "na", "n/a", "#n/a", "null", "none", "nil", "nan", "\\n"})
"""The texts, in lower case, that mean null among numbers, dates or booleans."""

SPACES = " \t\u00a0\u202f"
CURRENCIES = "$€£¥₹₩₽"

_NINES = bytes.maketrans(b"012345678", b"999999999")


def is_null_marker(text: str) -> bool:
    return text.strip(SPACES).lower() in NULL_MARKERS


def patterns_of(values: pa.Array) -> pa.Array:
    """Return each value's pattern."""
    nines, zero_led = _nines(values), _zero_led(values)
    return pc.if_else(zero_led, _mark_zero(nines), nines) if any_of(zero_led) else nines


def count_patterns(values: pa.Array) -> Counter[str]:
    """Count the values of each pattern. It is faster than counting the result of `patterns_of`."""
    counts = _count_nines(values)
    if any("9" in pattern for pattern in counts):
        bare = all(pattern.startswith("9") or "9" not in pattern for pattern in counts)
        zero_led = pc.starts_with(values, "0") if bare else _zero_led(values)
        if any_of(zero_led):
            for pattern, count in _count_nines(values.filter(zero_led)).items():
                counts[pattern] -= count
                counts[pattern.replace("9", "0", 1)] = count
    return +counts


def _count_nines(values: pa.Array) -> Counter[str]:
    if not present(values):
        return Counter()
    # Hashing every cell is the slow part, and whole numbers and dates can do without.
    if (values[0].as_py() or "").isdigit() and not pc.ascii_is_decimal(values).false_count:
        return Counter({"9" * length: count for length, count in _count(pc.binary_length(values)).items()})
    nines = _nines(values)
    if nines[0] == nines[len(nines) // 2] and pc.equal(nines, nines[0]).true_count == present(nines):
        return Counter({nines[0].as_py(): present(nines)})
    return _count(nines)


def _count(values: pa.Array) -> Counter[Any]:
    distinct, counts = pc.value_counts(values).flatten()
    found = Counter(dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True)))
    del found[None]
    return found


def _nines(values: pa.Array) -> pa.Array:
    """Replace every digit with 9, in one pass over the array's buffer."""
    if not present(values):
        return values
    if extent(values)[0]:
        values = pa.concat_arrays([values])  # A copy that starts at the start of its buffer.
    buffers = [*values.buffers()[:2], pa.py_buffer(bytes_of(values).translate(_NINES))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers, offset=values.offset)


def _zero_led(values: pa.Array) -> pa.Array:
    return pc.starts_with(pc.utf8_ltrim(values, f"+-({SPACES}{CURRENCIES}"), "0")


def _mark_zero(nines: pa.Array) -> pa.Array:
    return pc.replace_substring(nines, "9", "0", max_replacements=1)
