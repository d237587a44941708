"""How a job is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tidebook.planning.parameters import Layer
from tidebook.planning.units import Unit, Window
from tidebook.times import Instant


@dataclass(frozen=True, kw_only=True)
class Call:
    invocation: Layer = field(default_factory=dict)
    entry: Layer = field(default_factory=dict)
    """The parameters of the group entries that lead to the job."""
    system: Mapping[str, str] = field(default_factory=dict)
    """System parameters that a group or batch sets, such as `job_group` and `batch_id`."""
    within: Window | None = None
    """Only the windows that overlap this."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Only the keys that have these values."""
    redo: bool = False
    """Whatever the ledger says."""
    only: tuple[Unit, ...] | None = None
    """Exactly these units."""
    repair: bool = False
    full: bool = False
    threads: int | None = None
    parent_id: int | None = None
    """The step of the group or stage that asks."""
    since: Instant | None = None
    """Units that have been done after this time count as done by this call."""
