"""How a job is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from tidebook.planning.parameters import Layer, Restored
from tidebook.planning.timeline import Timeline
from tidebook.planning.units import Unit, Window

if TYPE_CHECKING:
    from tidebook.runner.binding import BoundJob


@dataclass(frozen=True, kw_only=True)
class Call:
    invocation: Layer = field(default_factory=dict)
    entry: Layer = field(default_factory=dict)
    """The parameters of the group entries that lead to the job."""
    system: Mapping[str, str] = field(default_factory=dict)
    """System parameters that a group or batch sets, such as `job_group` and `batch_id`."""
    group: str | None = None
    """Run the named job alone, with the parameters that it has in this group or batch."""
    origin: str | None = field(default=None, compare=False)
    """The outermost group or batch that leads to the job."""
    position: tuple[int, ...] = field(default=(), compare=False)
    """Of its entry in each group on the way, since one job may be listed twice."""
    zone: ZoneInfo | None = None
    """For a job with no window: that of its batch, or of the job that it recovers."""
    threads: int | None = None
    session: bool = False
    """SQL and component jobs share a database session, and intermediate tables last only as long."""

    within: Window | None = None
    """Only the windows that overlap this."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Only the keys that have these values."""
    only: tuple[Unit, ...] | None = None
    """Exactly these units."""
    redo: bool = False
    """Whatever the ledger says."""
    keeps_params: bool = False
    """Units are done with the parameter values that they were done with before, unless the call gives others."""
    restored: Restored = field(default_factory=dict)
    """One set of such values. Only the units that need exactly these are planned."""
    full: bool = False
    repair: bool = False
    """`verify` has found the units damaged."""
    recovering: BoundJob | None = None
    """The job whose failed units this one is to recover."""

    stages: tuple[str, ...] = ()
    """Only these stages of a batch."""
    batch_dates: Timeline | None = None
    batch_date: Window | None = None
    revisit: bool = False
    """The date has been done before, so a job that otherwise runs every time runs only if it is stale or failed."""
