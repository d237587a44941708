"""A table in Spark as the destination of a load."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pyarrow as pa

from tidebook.config.tables import TableDestination, TableName
from tidebook.context import ConnectorContext, UnitContext
from tidebook.destinations.spark.drafts import Draft, NeedsRunner, check_values, from_runner, rewrite_partitions
from tidebook.destinations.spark.in_place import read_in_spark
from tidebook.destinations.spark.transaction import SparkTransaction, write_rejects
from tidebook.engines.columns import UNIT, content, find
from tidebook.engines.spark.table import SparkTable, located, of_units, with_unit
from tidebook.engines.spark.tallies import tallies
from tidebook.engines.spark.types import literal, quote_all, select_as, stored
from tidebook.engines.spark.warehouse import Warehouse
from tidebook.engines.spark.work import Work
from tidebook.errors import Failure
from tidebook.load.destination import Change, ChangeSet, Destination, RejectsUpdate, Transaction, empty_rebuild
from tidebook.load.rejects import Rejects
from tidebook.load.schema import combined
from tidebook.planning.units import Unit
from tidebook.receipts import DestinationState, Receipt, Tally, overlaps, renamed_receipts
from tidebook.stores.manifests import digest


class SparkWriter(Destination[TableDestination]):
    def __init__(self, context: ConnectorContext, config: TableDestination) -> None:
        super().__init__(context, config)
        self._name = located(TableName.parse(config.table.render(context.scope)))

    @property
    def target(self) -> str:
        return f"table {self._name} in {Warehouse(self.context).label}"

    @contextmanager
    def table(self, context: UnitContext | None = None) -> Iterator[SparkTable]:
        with Work(context or self.context) as work:
            table = SparkTable(work, self._name)
            table = _shadow(table, context.unit.job) if context and context.rebuild else table
            table.settle()
            yield table

    def read_state(self, context: UnitContext) -> DestinationState:
        with self.table(context) as table:
            table.sweep()
            key = next((name for name in context.load.encrypted_keys if find(table.columns, name) is not None), None)
            found = table.work.rows(f"select string({quote_all([key])}) from ({table.rows()}) limit 1") if key else []
            own = (one for one in table.manifest.receipts if one.environment == context.environment)
            receipts = sorted((one for one in own if overlaps(one.unit, context.unit)), key=lambda one: one.unit.window)
            return DestinationState(tuple(receipts), content(table.columns), found[0][0] if found else None)

    def column_notes(self, job: str) -> str | None:
        with self.table() as table:
            return (table.notes.note(digest("columns", job)) or b"").decode() or None

    def save_column_notes(self, job: str, notes: str) -> None:
        with self.table() as table:
            table.notes.set_note(digest("columns", job), notes.encode())

    def columns_before_rebuild(self, context: UnitContext) -> pa.Schema | None:
        with self.table() as table:
            return content(table.columns)

    @contextmanager
    def load_in_place(self, context: UnitContext) -> Iterator[Change | None]:
        state = self.read_state(context)
        with self.table(context) as table:
            try:
                change = Change(self, context, state, read_in_spark(context, table, state, self))
            except NeedsRunner as why:
                message = f"{context.unit.job}: the runner reads the rows and hands them to Spark, because {why}."
                context.resources.get(("spark notice", message), lambda: context.log.notice(message))
                change = None
            yield change

    @contextmanager
    def lock(self, changes: ChangeSet) -> Iterator[Transaction]:
        """The rows are drafted first, so that no other writer waits for that."""

        def confirm_all() -> None:
            for change in changes:
                change.context.confirm()

        rows = changes[0].rows
        opened = (
            nullcontext(rows.table)
            if isinstance(rows, Draft)
            else self.table(replace(changes[0].context, confirm=confirm_all))
        )
        with opened as table:
            drafts = {
                one: one.rows if isinstance(one.rows, Draft) else from_runner(one.context, table, one.staged.reader())
                for one in changes
            }
            with table.locked():
                yield SparkTransaction(table, drafts, self._name)

    def keep_rejects(self, change: Change) -> None:
        with Work(change.context) as work:
            rejects = SparkTable(work, self._name._replace(name=f"{self._name.name}_rejects"))
            write_rejects(rejects, [RejectsUpdate(change, [change.unit.id], change.context.load.accumulates)])

    def read_rejects(self, unit: Unit, limit: int) -> Rejects:
        return Rejects(table=f"{self._name}_rejects", note="That table is in Spark. Read it with `tidebook query`.")

    def receipts(self) -> list[Receipt]:
        with self.table() as table:
            return list(table.manifest.receipts)

    def measure(self) -> Mapping[str, Tally]:
        with self.table() as table:
            found = tallies(table.work, table.rows(), table.columns) if find(table.columns, UNIT) else {}
        return {unit: tally for unit, tally in found.items() if unit}

    def rename(self, environment: str, old: str, new: str) -> None:
        with self.table() as table, table.locked():
            receipts = table.manifest.receipts
            renamed = renamed_receipts(receipts, environment, old, new, self.target)
            if not (ids := list(renamed)):
                return

            def relabel(part: SparkTable, receipts: Iterable[Receipt]) -> None:
                label = f"{literal(new)} || substr({UNIT}, {len(old) + 1})"
                listed = f"{quote_all(with_unit(part.columns).names[:-1])}, {label} as {UNIT}"
                query = f"select {listed} from ({part.rows()}) where {of_units(ids)}"
                rewrite_partitions(part, part.columns, [query], {*ids}, receipts)

            if (rejects := table.beside(f"{table.name.name}_rejects")).exists:
                with rejects.locked():
                    relabel(rejects, ())
            relabel(table, [*(one for one in receipts if one.unit.id not in ids), *renamed.values()])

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
            kept = set() if self.config.write_mode == "overwrite" else kept
            if not self.config.allow_empty and not shadow.partitions() and present - kept:
                raise empty_rebuild(live.name)
            if kept and self.config.key:
                raise Failure(
                    f"{live.name} also has rows that `{job}` did not load, and on Spark --full cannot merge with "
                    "those. Drop the table, and run all its jobs again."
                )
            if kept:
                theirs = f"select * from ({live.rows()}) where {of_units(kept)}"
                columns = with_unit(combined(live.columns, columns, stored))
                sides = ((parts[0], shadow.columns), (theirs, live.columns))
                for query, given in sides:
                    check_values(live.work, query, given, columns)
                parts = [f"select {select_as(given, columns)} from ({query})" for query, given in sides]
            others = [one for one in live.manifest.receipts if one.unit.job in keep]
            rewrite_partitions(live, columns, parts, present, [*shadow.manifest.receipts, *others], recount=True)
            shadow.remove()


def _shadow(table: SparkTable, job: str) -> SparkTable:
    """Where a job's `--full` run writes."""
    return table.beside(f"tidebook-full-{hashlib.sha256(job.encode()).hexdigest()[:8]}-{table.name.name}")
