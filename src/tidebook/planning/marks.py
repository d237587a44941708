"""Marks record what has happened to finished units since they ran. This module decides what follows from them.

Two rules settle every doubt. If it is unclear what a change affects, redo more. If it is unclear whether redoing a unit
would destroy history, keep it and say so.
"""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from tidebook.planning.history import Record
from tidebook.planning.units import Key, Window
from tidebook.times import Instant


class Kind(StrEnum):
    """What a mark says. The values are stored."""

    NEED = "need"
    """The job `subject`, which is among the `needs`, was run again for the same window, with another result."""
    RESTATED = "restated"
    """Like NEED, but Tidebook redid that job unasked."""
    INPUT = "input"
    """The rows that the unit reads from the table `subject` have changed."""
    UNBOUNDED = "unbounded"
    """Like INPUT, for a table that the window does not bound from below. `restate` decides what follows."""
    SOURCE = "source"
    """The unit's rows are no longer those of its source. `subject` is a clause that says why."""
    INCOMPLETE = "incomplete"
    """Like SOURCE, but the source can no longer give all the unit's rows. Only a NEED redoes the unit."""
    KEPT_KEYS = "kept keys"
    """The unit's file has lost keys, which were kept. It is a cause once `deletes` says that they go."""
    EDITED = "edited"
    """The model's SQL, or a view under it, was edited."""

    DIFFERS = "differs"
    """`verify --deep` has found that a model's unit does not equal its query."""

    GONE = "gone"
    """Rows that the unit was built from have left the table `subject`, and no load brought that as a correction."""
    SNAPSHOT = "snapshot"
    """The query gives the state at the time of its run. `subject` is a clause that says why."""
    PAST_FREEZE = "past freeze"
    """The window ended longer ago than `window.freeze`. It follows from the clock, so it is never stored."""

    REVERTED = "reverted"
    """`revert` has put the unit's earlier rows back. It is a cause too, since they are known not to be current."""

    OLDER_DEFINITION = "older definition"
    """The job was edited, and the edit applies only from now on."""
    UNTRACKED = "untracked"
    """The unit was built before changes to its inputs were tracked."""

    VERIFIED = "verified"
    """Such a unit has since been found equal to its query."""

    # These describe the job, and not some of its units.
    FOLLOWS = "follows"
    """From the mark's time on, the changes that the job `subject` makes are found in its table, and not by `needs`."""
    TRACKED = "tracked"
    """The marks of this origin are a copy of those in the warehouse, whose version is `subject`."""
    READS_ITSELF = "reads itself"
    UNSEEN = "unseen"
    """The job reads `subject`, in which Tidebook cannot see changes."""


CAUSES = (
    Kind.NEED,
    Kind.RESTATED,
    Kind.INPUT,
    Kind.UNBOUNDED,
    Kind.SOURCE,
    Kind.INCOMPLETE,
    Kind.KEPT_KEYS,
    Kind.EDITED,
    Kind.DIFFERS,
    Kind.REVERTED,
)
"""The kinds that call for a unit to be redone."""
PROTECTIONS = (Kind.GONE, Kind.SNAPSHOT, Kind.PAST_FREEZE, Kind.REVERTED)
ABOUT_THE_JOB = (Kind.FOLLOWS, Kind.TRACKED, Kind.READS_ITSELF, Kind.UNSEEN)


class Mark(NamedTuple):
    """A fact about the units of a period that began before a time. It lapses for each unit that is done again."""

    key: Key | None
    """None for all of the job's keys."""
    period: Window
    at: Instant
    kind: Kind
    subject: str = ""

    def describe(self) -> str:
        """The fact as a clause, in which `it` is the unit."""
        return _CLAUSES[self.kind].format(self.subject)


_CLAUSES = {
    Kind.NEED: "`{}`, which it needs, has changed",
    Kind.RESTATED: "`{}`, which it needs, has changed",
    Kind.INPUT: "rows that it reads from `{}` have changed",
    Kind.UNBOUNDED: "rows that it reads from `{}` have changed",
    Kind.SOURCE: "{}",
    Kind.INCOMPLETE: "{}",
    Kind.KEPT_KEYS: "it holds keys that its file no longer has",
    Kind.EDITED: "its SQL, or a view that it reads, was edited",
    Kind.DIFFERS: "`verify --deep` found that it differs from its query",
    Kind.VERIFIED: "`verify --deep` found it equal to its query",
    Kind.GONE: "rows that it was built from are gone from `{}`",
    Kind.SNAPSHOT: "it is a snapshot, since {}",
    Kind.PAST_FREEZE: "it is older than `window.freeze`",
    Kind.REVERTED: "`tidebook revert` put its earlier rows back, and only a backfill or --full replaces them",
    Kind.OLDER_DEFINITION: "it was built with an older definition of the job",
    Kind.UNTRACKED: "it was built before changes were tracked",
    Kind.FOLLOWS: "it follows the changes that `{}` makes",
    Kind.TRACKED: "changes in its inputs are tracked",
    Kind.READS_ITSELF: "it reads its own table",
    Kind.UNSEEN: "it reads {}",
}

State: TypeAlias = Literal["stale", "frozen", "outdated", "current"]
"""`stale`: the next run redoes the unit. `frozen`: redoing it could destroy history. `outdated`: it would be stale,
but repeating it has side effects."""


class Policy(NamedTuple):
    """The settings of a job that decide what its marks mean."""

    is_repeatable: bool
    """Whether a unit can be done again without side effects."""
    restate: bool | Collection[str] | None
    """Table names are in lower case. None if the user is to be asked."""
    restates_for_needs: bool = False
    """Whether a change of a need in a unit's own window redoes the unit, whatever `restate` says."""

    def restates(self, table: str) -> bool:
        if isinstance(self.restate, Collection):
            return is_among(table, self.restate)
        return bool(self.restate)


def is_among(table: str, names: Collection[str]) -> bool:
    """Whether a table is listed, with or without its schema."""
    return table in names or table.rpartition(".")[2] in names


class Verdict(NamedTuple):
    """What is to happen to a finished unit that has marks."""

    record: Record
    state: State
    reason: str
    marks: Sequence[Mark]
    is_restatement: bool = False
    """It is stale, and not because a job that it needs was run again for its window."""
    asks_about: Sequence[str] = ()
    """The tables for which `restate` has to be set."""

    def has(self, *kinds: Kind) -> bool:
        return any(mark.kind in kinds for mark in self.marks)


def judge(record: Record, marks: Sequence[Mark], policy: Policy, *, need_has_changed: bool) -> Verdict:
    """Decide the state of a unit from the marks that apply to it.

    `need_has_changed` also counts the needs whose changes are followed in their tables, and so leave no NEED mark.
    """
    causes = [mark for mark in marks if mark.kind in CAUSES]
    held = [mark for mark in causes if mark.kind == Kind.UNBOUNDED and not policy.restates(mark.subject)]
    allowed = [mark for mark in causes if mark not in held or (need_has_changed and policy.restates_for_needs)]
    # A change within the window cannot be applied without the current rows of the other tables. An edit can wait, and
    # so can a change that comes while the user is being asked.
    is_asked = (
        held and policy.restate is None and all(mark.at > held[0].at and mark.kind == Kind.INPUT for mark in allowed)
    )
    if is_asked or (held and all(mark.kind == Kind.EDITED for mark in allowed)):
        allowed = []
    protections = PROTECTIONS if need_has_changed else (*PROTECTIONS, Kind.INCOMPLETE)
    if protection := next((mark for mark in marks if mark.kind in protections), None):
        return Verdict(record, "frozen", protection.describe(), marks)
    if allowed:
        is_due = policy.is_repeatable or any(mark.kind == Kind.NEED for mark in allowed)
        reason = " and ".join(dict.fromkeys(mark.describe() for mark in allowed))
        return Verdict(record, "stale" if is_due else "outdated", reason, marks, is_due and not need_has_changed)
    if held and policy.is_repeatable:
        tables = sorted({mark.subject for mark in held})
        setting = "is not set" if policy.restate is None else "does not allow that to change it"
        reason = f"{held[0].describe()}, and `restate` {setting}"
        return Verdict(record, "frozen", reason, marks, asks_about=tables if policy.restate is None else ())
    return Verdict(record, "current", "", marks)
