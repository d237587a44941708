"""Printing results, as text for people and as JSON for programs."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import Any

import click

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = {"SUCCESS": "green", "WARNING": "yellow", "FAILED": "red", "ABORTED": "red", "RUNNING": "cyan"}


def wants_json() -> bool:
    """Whether --json was given, before or after the command's name."""
    return bool(click.get_current_context().meta.get("json"))


def escape_controls(text: str) -> str:
    """Escape control characters, so that text from data or commands cannot send codes to the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def coloured(status: str) -> str:
    return click.style(status, fg=_COLOURS.get(status.strip()))


def to_json(value: Any, indent: int = 0) -> str:
    """Encode a value as JSON, with decimals as exact numbers."""
    import msgspec

    encoded = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode(value)
    return (msgspec.json.format(encoded, indent=indent) if indent else encoded).decode()


def row_to_json(columns: Iterable[str], row: Iterable[Any]) -> dict[str, Any]:
    """Turn a row into a JSON object. NaN and infinity become text, since null would look like a missing value."""
    cells = (str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row)
    return dict(zip(columns, cells, strict=True))


def print_json(value: Any) -> None:
    click.echo(to_json(value, indent=2))


def print_result(document: Any, text: str) -> None:
    """Print `document` under --json, and otherwise `text`."""
    if wants_json():
        print_json(document)
    else:
        click.echo(text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns, with numbers to the right and statuses in colour."""
    rows = list(rows)
    cells = [
        [escape_controls(str("" if cell is None else cell)).replace("\n", " ") for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(len(row[n]) for row in cells) for n in range(len(header))]
    numeric = [any(_is_number(row[n]) for row in rows) for n in range(len(header))]
    for row in cells:
        padded = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True))
        line = "  ".join(coloured(cell) if cell.strip() in _COLOURS else cell for cell in padded).rstrip()
        click.echo(click.style(line, bold=True) if row is cells[0] else line)


def _is_number(value: Any) -> bool:
    return hasattr(value, "as_integer_ratio") and not isinstance(value, bool)


def format_time(instant: int, zone: tzinfo) -> str:
    from tidebook.times import to_datetime

    return f"{to_datetime(instant, zone):%Y-%m-%d %H:%M:%S}"
