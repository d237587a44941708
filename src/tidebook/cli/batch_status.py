"""The part of `status` that shows batches."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import click

from tidebook.cli.output import coloured, counted, plain

if TYPE_CHECKING:
    from tidebook.api.batches import BatchStatus
    from tidebook.ledger.batches import BatchState


def unfinished(batch: BatchStatus) -> list[BatchState]:
    return [date for date in batch.dates if date.status not in ("SUCCESS", "ABORTED")]


def print_batch(batch: BatchStatus, most: int | None) -> None:
    title = " ".join((f"batch {batch.name}", *(f"{name}={value}" for name, value in batch.context)))
    counts = ", ".join(f"{n:,} {status}" for status, n in Counter(date.status for date in batch.dates).items())
    click.echo(f"{click.style(plain(title), bold=True)}: {counts or 'no dates yet'}")
    dates = unfinished(batch)
    for date in dates[:most]:
        stages = [(name, date.stages.get(name)) for name in batch.stages]
        cells = "  ".join(f"{name} {coloured(stage.status if stage else 'OPEN')}" for name, stage in stages)
        why = next((stage.message for _, stage in stages if stage and stage.message), "").partition("\n")[0]
        click.echo(f"  {date.window.describe(batch.zone)}  {cells}  {plain(why)}".rstrip())
    if hidden := len(dates) - len(dates[:most]):
        click.echo(f"  and {counted(hidden, 'more date')}, which --all lists")
    click.echo(f"    {batch.command}\n" if dates else "")
