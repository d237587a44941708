"""A table in Spark as the destination of a load."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from tidebook.config.tables import TableDestination, TableName
from tidebook.connectors.context import ConnectorContext, UnitContext
from tidebook.connectors.receipts import DestinationState, Receipt, Tally, empty_rebuild
from tidebook.destinations.spark.incoming import Incoming, from_runner
from tidebook.destinations.table.rejects import gathers_rejects
from tidebook.destinations.table.table import NOTHING
from tidebook.engines.columns import UNIT, content, find
from tidebook.engines.spark.drift import check_values, holding_both
from tidebook.engines.spark.manifest import with_held
from tidebook.engines.spark.modes import Write, overlaps
from tidebook.engines.spark.table import Table, located, of_units, with_unit
from tidebook.engines.spark.tallies import tallies
from tidebook.engines.spark.types import literal, quote_all, select_as
from tidebook.engines.spark.warehouse import Warehouse
from tidebook.engines.spark.work import Work
from tidebook.errors import Failure, Refusal
from tidebook.rows.staging import StagedRows
from tidebook.sources.table.watermark import tail_of
from tidebook.stores.manifests import digest
from tidebook.task import Outcome


class SparkWriter:
    is_quick_to_read = False

    def __init__(self, context: ConnectorContext, config: TableDestination) -> None:
        self._context, self._config = context, config
        self._name = located(TableName.parse(config.table.render(context.scope)))

    @property
    def target(self) -> str:
        return f"table {self._name} in {Warehouse(self._context).label}"

    @contextmanager
    def table(self, context: UnitContext | None = None) -> Iterator[Table]:
        with Work(context or self._context) as work:
            table = Table(work, self._name)
            table = _shadow(table, context.unit.job) if context and context.rebuild else table
            table.settle()
            yield table

    def begin(self, context: UnitContext) -> DestinationState:
        with self.table(context) as table:
            table.sweep()
            key = next((name for name in context.load.encrypted_keys if find(table.columns, name) is not None), None)
            stored = table.work.rows(f"select string({quote_all([key])}) from ({table.rows()}) limit 1") if key else []
            return DestinationState(
                _overlapping(context, table), content(table.columns), stored[0][0] if stored else None
            )

    def column_notes(self, job: str) -> str | None:
        with self.table() as table:
            return (table.notes.note(digest("columns", job)) or b"").decode() or None

    def save_column_notes(self, job: str, notes: str) -> None:
        with self.table() as table:
            table.notes.set_note(digest("columns", job), notes.encode())

    def columns_before_rebuild(self, context: UnitContext) -> pa.Schema | None:
        with self.table() as table:
            return content(table.columns)

    def commit(self, context: UnitContext, seen: DestinationState, rows: StagedRows, watermark: str | None) -> Outcome:
        with self.table(context) as table:
            return self.write(context, table, seen, from_runner(context, table, rows.reader()), watermark, rows)

    def write(
        self,
        context: UnitContext,
        table: Table,
        seen: DestinationState,
        rows: Incoming,
        watermark: str | None = None,
        staged: StagedRows | None = None,
    ) -> Outcome:
        with table.locked():
            seen.fence(context, _overlapping(context, table))
            write = Write(context, self._config, table, seen, rows)
            written = write.run()
            # First, so that no unit is done without them. If the commit fails, its next attempt replaces them.
            self._write_rejects(context, table.work, staged, write.superseded)
            held = written.tallies.get(context.unit.id, NOTHING)
            is_news = tail_of(context, seen) is None or held != seen.receipts[-1].held
            pulled = rows.tally if is_news else seen.receipts[-1].pulled
            receipts = (*written.others, seen.next_receipt(context, pulled, held, watermark))
            table.publish(write.columns, written.draft, written.tallies, written.replaced, receipts=receipts)
        warning = f"The files of {table.name} are not in place yet." if table.book.pending else None
        rejected = staged.rejected if staged else 0
        return Outcome(rows.tally.rows if is_news else 0, rejected, pulled.checksum, watermark, warning)

    def keep_rejects(self, context: UnitContext, rows: StagedRows) -> None:
        with Work(context) as work:
            self._write_rejects(context, work, rows, {context.unit.id})

    def _write_rejects(
        self, context: UnitContext, work: Work, staged: StagedRows | None, superseded: set[str | None]
    ) -> None:
        rejects = Table(work, self._name._replace(name=f"{self._name.name}_rejects"))
        rejects.sweep()
        adding = gathers_rejects(context.load)
        if not staged or not staged.rejected:
            if not adding and superseded & rejects.partitions().keys():
                with rejects.locked():
                    _rewrite(rejects, rejects.columns, [], superseded)
            return
        rows = from_runner(context, rejects, staged.rejects())
        columns = with_unit(rows.columns)
        parts = [f"select {quote_all(columns.names)} from {rows.view}"]
        with rejects.locked():
            if adding and rejects.exists:
                earlier = f"select * from ({rejects.rows()}) where {of_units([context.unit.id])}"
                parts.append(f"select * from ({earlier}) left anti join {rows.view} using (raw)")
            _rewrite(rejects, columns, parts, superseded)

    def receipts(self) -> list[Receipt]:
        with self.table() as table:
            return list(table.book.receipts)

    def measure(self) -> Mapping[str, Tally]:
        with self.table() as table:
            found = tallies(table.work, table.rows(), table.columns) if find(table.columns, UNIT) else {}
        return {unit: tally for unit, tally in found.items() if unit}

    def rename(self, environment: str, old: str, new: str) -> None:
        with self.table() as table, table.locked():
            receipts = table.book.receipts
            moving = [one for one in receipts if one.unit.job == old and one.environment == environment]
            renamed = [replace(one, unit=one.unit._replace(job=new)) for one in moving]
            if {one.unit.id for one in renamed} & {one.unit.id for one in receipts}:
                raise Refusal(f"Both `{old}` and `{new}` have rows in {self.target}. Run `{new}` with --full instead.")
            if not (ids := [one.unit.id for one in moving]):
                return

            def relabel(part: Table, receipts: Iterable[Receipt]) -> None:
                label = f"{literal(new)} || substr({UNIT}, {len(old) + 1})"
                listed = f"{quote_all(with_unit(part.columns).names[:-1])}, {label} as {UNIT}"
                query = f"select {listed} from ({part.rows()}) where {of_units(ids)}"
                _rewrite(part, part.columns, [query], {*ids}, receipts)

            if (rejects := table.beside(f"{table.name.name}_rejects")).exists:
                with rejects.locked():
                    relabel(rejects, ())
            relabel(table, [*(one for one in receipts if one.unit.id not in ids), *renamed])

    def begin_rebuild(self, job: str) -> None:
        with self.table() as table:
            _shadow(table, job).remove()

    def finish_rebuild(self, job: str, keep: Collection[str]) -> None:
        with self.table() as live, live.locked():
            shadow = _shadow(live, job)
            if not shadow.exists:
                return
            present, parts, columns = set(live.partitions()), [shadow.rows()], shadow.columns
            kept = {unit for unit in present if unit is None or unit.partition("/")[0] in keep}
            kept = set() if self._config.write_mode == "overwrite" else kept
            if not self._config.allow_empty and not shadow.partitions() and present - kept:
                raise empty_rebuild(live.name)
            if kept and self._config.key:
                raise Failure(
                    f"{live.name} also has rows that `{job}` did not load, and on Spark --full cannot merge with "
                    "those. Drop the table, and run all its jobs again."
                )
            if kept:
                theirs = f"select * from ({live.rows()}) where {of_units(kept)}"
                columns = with_unit(holding_both(live.columns, columns))
                sides = ((parts[0], shadow.columns), (theirs, live.columns))
                for query, given in sides:
                    check_values(live.work, query, given, columns)
                parts = [f"select {select_as(given, columns)} from ({query})" for query, given in sides]
            others = [one for one in live.book.receipts if one.unit.job in keep]
            _rewrite(live, columns, parts, present, [*shadow.book.receipts, *others], recount=True)
            shadow.remove()


def _overlapping(context: UnitContext, table: Table) -> tuple[Receipt, ...]:
    found = [receipt for receipt in table.book.receipts if overlaps(receipt.unit, context.unit)]
    for receipt in found:
        if receipt.environment != context.environment and receipt.unit.id == context.unit.id:
            raise Failure(
                f"Environment `{receipt.environment}` loaded this unit into {table.name}. "
                "Give each environment its own `warehouse` or table."
            )
    own = (receipt for receipt in found if receipt.environment == context.environment)
    return tuple(sorted(own, key=lambda receipt: receipt.unit.window))


def _shadow(table: Table, job: str) -> Table:
    """Where a job's `--full` run writes."""
    return table.beside(f"tidebook-full-{hashlib.sha256(job.encode()).hexdigest()[:8]}-{table.name.name}")


def _rewrite(
    table: Table,
    columns: pa.Schema,
    parts: list[str],
    replaced: set[str | None],
    receipts: Iterable[Receipt] = (),
    *,
    recount: bool = False,
) -> None:
    """Put the rows of these queries, which have the columns, in the place of some units."""
    present, columns = set(table.partitions()), with_unit(columns)
    if table.format != table.book.format and present - replaced:
        parts = [*parts, f"select * from ({table.rows()}) where {of_units(present - replaced)}"]
        replaced = replaced | present
    union = " union all ".join(f"select {select_as(columns, columns)} from ({part})" for part in parts)
    draft = table.draft(union) if parts else None
    found = tallies(table.work, f"select * from {table.work.read(draft, columns)}", columns) if draft else {}
    held = dict.fromkeys(replaced, NOTHING) | found if recount else {}
    table.publish(columns, draft, found, replaced, receipts=tuple(with_held(receipts, held)))
