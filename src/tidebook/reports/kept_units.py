"""What `status` says about finished units that are no longer current, and that no plain run redoes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tidebook.planning.history import History
from tidebook.planning.marks import Kind, State
from tidebook.planning.units import Key, Window, merge_windows, overlaps_any
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.staleness import Verdicts
from tidebook.runner.suggested_commands import rebuild_command, redo_command
from tidebook.wording import counted

_RANGES_SHOWN = 3


class Kept(NamedTuple):
    """Adjacent units that are frozen or outdated for one reason, with the command that redoes them."""

    stretch: Window
    key: Key
    units: int
    reason: str
    command: str


def list_kept(bound: BoundJob, verdicts: Verdicts, histories: Mapping[Key, History], state: State) -> list[Kept]:
    """The units in this state, oldest first. Those that were skipped by hand are left out."""
    kept: list[Kept] = []
    for key, found in verdicts.items():
        skipped, first = histories.get(key, History()).skipped, len(kept)
        for verdict in (one for one in found if one.state == state and not overlaps_any(skipped, one.record.window)):
            window, last = verdict.record.window, kept[-1] if len(kept) > first else None
            if last and (last.stretch.end, last.reason) == (window.start, verdict.reason):
                kept[-1] = last._replace(stretch=Window(last.stretch.start, window.end), units=last.units + 1)
            else:
                kept.append(Kept(window, key, 1, verdict.reason, ""))
    return [one._replace(command=redo_command(bound, one.stretch, one.key)) for one in sorted(kept)]


def describe_older_units(bound: BoundJob, verdicts: Verdicts) -> Iterator[str]:
    """Notices about the units that were built with an older definition, or before changes were tracked."""
    windows: dict[Kind, list[Window]] = defaultdict(list)
    for verdict in (verdict for found in verdicts.values() for verdict in found if verdict.state != "stale"):
        if verdict.has(Kind.OLDER_DEFINITION, Kind.EDITED):
            windows[Kind.OLDER_DEFINITION].append(verdict.record.window)
        if verdict.has(Kind.UNTRACKED) and not verdict.has(Kind.VERIFIED):
            windows[Kind.UNTRACKED].append(verdict.record.window)
    if older := windows[Kind.OLDER_DEFINITION]:
        yield f"Built with an older definition: {_describe(bound, older)}. To redo all: {rebuild_command(bound)}"
    if untracked := windows[Kind.UNTRACKED]:
        advice = (
            " `tidebook verify --deep --repair` checks them, and redoes those that differ." * bound.job.mirrors_source
        )
        if bound.job.file_source:
            advice = " Backfill those whose files were corrected before the upgrade."
        yield f"Built before changes were tracked: {_describe(bound, untracked)}.{advice}"


def _describe(bound: BoundJob, windows: list[Window]) -> str:
    ranges = list(filter(None, (period.describe(bound.zone) for period in merge_windows(windows))))
    listed = ", ".join(ranges[:_RANGES_SHOWN]) + (", …" if ranges[_RANGES_SHOWN:] else "")
    return counted(len(windows), "unit") + (listed and f" ({listed})")
