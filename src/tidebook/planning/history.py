"""What the ledger knows about one key of a job, in the form that planning needs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from tidebook.planning.units import Key, Unit, Window, gaps, merge_windows, overlaps_any
from tidebook.times import Instant


class Span(NamedTuple):
    """Adjacent units that have all succeeded, stored as one value so that years of history stay small."""

    window: Window
    basis: str
    version: str | None = None


class Record(NamedTuple):
    """The state of one unit."""

    window: Window
    state: Literal["done", "failed", "running"]
    as_of: Instant | None = None
    """The planning time of its last success. None if it has had none."""
    failures: int = 0
    attempt_id: int | None = None
    run_id: int | None = None


class History(NamedTuple):
    """What has been done, has failed and has been skipped for one key of a job."""

    spans: Sequence[Span] = ()
    records: Sequence[Record] = ()
    """At least the units that are not done, and those that may still be in grace."""
    stale: Sequence[Record] = ()
    """The finished units that are to be redone, because something that they were built from has changed."""
    skipped: Sequence[Window] = ()
    """The periods that `tidebook skip` closed, merged and sorted."""
    left_over: Sequence[Span] = ()
    """The units that a backfill did not finish, each with the basis that it was to run with."""


def histories_without(histories: dict[Key, History], lost: Collection[Unit]) -> dict[Key, History]:
    """Return the histories as they would be if these units had never succeeded."""
    windows: dict[Key, list[Window]] = defaultdict(list)
    for unit in lost:
        windows[unit.key].append(unit.window)

    def reduced(history: History, gone: list[Window]) -> History:
        return history._replace(
            spans=[span._replace(window=rest) for span in history.spans for rest in gaps(span.window, gone)],
            records=[one for one in history.records if one.state != "done" or not overlaps_any(gone, one.window)],
        )

    return {key: reduced(old, merge_windows(windows[key])) if key in windows else old for key, old in histories.items()}
