"""What every source and destination does, and the receipts that make a load exactly-once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tidebook.connectors.context import UnitContext
from tidebook.errors import Conflict, Failure
from tidebook.planning.units import Unit
from tidebook.task import Outcome
from tidebook.times import Instant, now

if TYPE_CHECKING:
    import pyarrow as pa

    from tidebook.rows.staging import StagedRows


class WouldEmpty(Failure):
    """A unit has no rows, and they would replace some."""


class Tally(NamedTuple):
    """How many rows there are, and a checksum of them that does not depend on their order."""

    rows: int
    checksum: str | None


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """Proof that a unit is in a destination, written in one step with its rows. It can restore the ledger."""

    unit: Unit
    environment: str
    token: str
    """The attempt that wrote it."""
    pulled: Tally
    """What that attempt read."""
    held: Tally
    """What the destination should now hold for the unit. Later units take rows over, and `append` adds to them."""
    watermark: str | None
    as_of: Instant
    began_at: Instant
    changed_at: Instant
    """When `pulled` last differed from the pull before."""
    basis: str
    version: str | None


class DestinationState(NamedTuple):
    """A destination as an attempt found it."""

    receipts: tuple[Receipt, ...]
    """Those of the same environment, job and key whose windows overlap the unit's. The commit supersedes them."""
    schema: pa.Schema | None = None
    """The destination's columns, without Tidebook's own. One that holds only nulls has the null type."""
    encrypted_key: str | None = None
    """Any stored value of a `key` column that the job encrypts. New rows must be encrypted like it to match."""

    @property
    def watermark(self) -> str | None:
        return self.receipts[-1].watermark if self.receipts else None

    def fence(self, context: UnitContext, current: Iterable[Receipt]) -> None:
        """Call this inside the commit, with the receipts that overlap the unit now."""
        context.confirm()
        if {receipt.token for receipt in current} != {receipt.token for receipt in self.receipts}:
            raise Conflict("Another attempt committed this unit first.")
        for receipt in self.receipts:
            if not context.unit.window.contains(receipt.unit.window):
                raise Failure(f"The unit overlaps part of {receipt.unit.id}, which is already loaded. Run it again.")

    def guard_empty(self, rows: int) -> None:
        """Call this before replacing the unit's rows, unless `allow_empty` is set."""
        if not rows and (held := sum(receipt.held.rows for receipt in self.receipts)):
            raise WouldEmpty(
                f"The source gave no rows, but {held:,} were loaded before, so they were kept. "
                "If they are really gone, set `allow_empty: true` under `to`."
            )

    def next_receipt(self, context: UnitContext, pulled: Tally, held: Tally, watermark: str | None) -> Receipt:
        same = [receipt for receipt in self.receipts if receipt.unit == context.unit and receipt.pulled == pulled]
        return Receipt(
            unit=context.unit,
            environment=context.environment,
            token=context.token,
            pulled=pulled,
            held=held,
            watermark=watermark,
            as_of=context.as_of,
            began_at=context.began_at,
            changed_at=same[0].changed_at if same else now(),
            basis=context.basis,
            version=context.version,
        )


class Source(Protocol):
    def read(self, context: UnitContext, seen: DestinationState) -> Iterator[pa.RecordBatch]:
        """All the unit's rows, or an error: a source never ends early in silence."""

    @property
    def watermark(self) -> str | None:
        """After `read`: JSON for the next attempt at this unit, such as where a read by watermark goes on."""


class Sink(Protocol):
    """What a load needs of its `to`. An API is only this, since it keeps no receipts."""

    @property
    def target(self) -> str:
        """Names the table or folder for messages. Two destinations with one target are the same."""

    def begin(self, context: UnitContext) -> DestinationState: ...

    def column_notes(self, job: str) -> str | None:
        """What `save_column_notes` was last given. Creates nothing."""

    def save_column_notes(self, job: str, notes: str) -> None:
        """Keep a small text on how the job reads its columns. It outlasts a rebuild."""

    def columns_before_rebuild(self, context: UnitContext) -> pa.Schema | None:
        """During a rebuild, the columns that it is to replace."""

    def commit(self, context: UnitContext, seen: DestinationState, rows: StagedRows, watermark: str | None) -> Outcome:
        """Write the rows and their receipt at once, or nothing."""

    def keep_rejects(self, context: UnitContext, rows: StagedRows) -> None:
        """Store only the rejected rows, of a unit that has too many to be committed."""


class Destination(Sink, Protocol):
    """Opened with a ConnectorContext whose scope holds one key's values, because they may be part of its name."""

    @property
    def is_quick_to_read(self) -> bool:
        """Whether `status` may read the receipts: it takes no cluster, and no request for each unit."""

    def receipts(self) -> list[Receipt]:
        """Those of every job and environment. Creates nothing."""

    def measure(self) -> Mapping[str, Tally]:
        """What is really there, by unit id. Creates nothing."""

    def rename(self, environment: str, old: str, new: str) -> None:
        """Hand one job's rows and receipts to another."""

    def begin_rebuild(self, job: str) -> None:
        """Discard what an earlier, unfinished rebuild left."""

    def finish_rebuild(self, job: str, keep: Collection[str]) -> None:
        """Swap the rebuilt rows in, in place of those of every job but the ones in `keep`."""


def empty_rebuild(target: object) -> Failure:
    """For `finish_rebuild`, where it would leave no rows and `allow_empty` is not set."""
    return Failure(
        f"The rebuild found no rows, so {target} was kept as it is. "
        "If they are really gone, set `allow_empty: true` under `to`."
    )
