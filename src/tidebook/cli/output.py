"""Printing results, as text for people and as JSON for programs."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import Any

import click

from tidebook.cli.options import wants_json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = {"SUCCESS": "green", "WARNING": "yellow", "FAILED": "red", "ABORTED": "red", "RUNNING": "cyan"}


def plain(text: str) -> str:
    """Text from data or commands, made unable to steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def coloured(status: str) -> str:
    return click.style(status, fg=_COLOURS.get(status.strip()))


def to_json(value: Any, indent: int = 0) -> str:
    """Decimals stay exact numbers."""
    import msgspec

    encoded = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode(value)
    return (msgspec.json.format(encoded, indent=indent) if indent else encoded).decode()


def row_json(columns: Iterable[str], row: Iterable[Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity. They go as text, since null would pass them off as missing."""
    cells = (str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row)
    return dict(zip(columns, cells, strict=True))


def print_json(value: Any) -> None:
    click.echo(to_json(value, indent=2))


def print_result(document: Any, text: str) -> None:
    if wants_json():
        print_json(document)
    else:
        click.echo(text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rows = list(rows)
    cells = [[plain(str("" if cell is None else cell)).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(len(row[n]) for row in cells) for n in range(len(header))]
    numeric = [any(_is_number(row[n]) for row in rows) for n in range(len(header))]
    for row in cells:
        padded = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True))
        line = "  ".join(coloured(cell) if cell.strip() in _COLOURS else cell for cell in padded).rstrip()
        click.echo(click.style(line, bold=True) if row is cells[0] else line)


def _is_number(value: Any) -> bool:
    return hasattr(value, "as_integer_ratio") and not isinstance(value, bool)


def time_text(instant: int, zone: tzinfo) -> str:
    from tidebook.times import to_datetime

    return f"{to_datetime(instant, zone):%Y-%m-%d %H:%M:%S}"
