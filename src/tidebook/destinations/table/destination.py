"""A table as the destination of a load."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import pyarrow as pa

from tidebook.config.tables import TableDestination, TableName
from tidebook.connectors.context import ConnectorContext, UnitContext
from tidebook.connectors.receipts import DestinationState, Receipt, Tally
from tidebook.destinations.table import rebuild
from tidebook.destinations.table.column_notes import ColumnNotes
from tidebook.destinations.table.commit import write_unit
from tidebook.destinations.table.incoming import Streamed
from tidebook.destinations.table.markers import undecided
from tidebook.destinations.table.receipts import Receipts
from tidebook.destinations.table.rejects import gathers_rejects, prepare_rejects, write_rejects
from tidebook.destinations.table.shared_commit import Frontier, Member, SharedCommit, write_together
from tidebook.destinations.table.table import Table
from tidebook.engines.address import writable_address_of
from tidebook.engines.columns import ANY_NUMBER, UNIT, content, find
from tidebook.engines.database import Database
from tidebook.engines.opening import open_database
from tidebook.errors import Refusal
from tidebook.rows.staging import StagedRows
from tidebook.task import Outcome


class TableWriter:
    is_quick_to_read = True

    def __init__(self, context: ConnectorContext, config: TableDestination) -> None:
        self._context, self._config = context, config
        self._address = writable_address_of(context, config.connection)
        self._name = TableName.parse(config.table.render(context.scope))

    @property
    def target(self) -> str:
        schema, name = (part.lower() for part in self._name)
        table = name if schema in ("", self._address.default_schema.lower()) else f"{schema}.{name}"
        return f"table {table} in {self._address.label}"

    def begin(self, context: UnitContext) -> DestinationState:
        if self._address.is_absent:
            return DestinationState((), pa.schema([]))
        if (shared := self._shared(context)) and (foreseen := shared.foresee(context.unit)):
            return foreseen
        with open_database(context, self._config.connection) as database:
            return self.look(context, database)

    def look(self, context: UnitContext, database: Database) -> DestinationState:
        table = self.table(context, database)
        receipts = table.receipts.overlapping(context.unit)[0] if table.has_units and table.receipts.exist() else []
        mine = tuple(receipt for receipt in receipts if receipt.environment == context.environment)
        return DestinationState(mine, self._known(context, table), self._encrypted_key(context, table))

    def _encrypted_key(self, context: UnitContext, table: Table) -> str | None:
        for name in context.load.encrypted_keys:
            if (column := find(table.columns, name)) is not None:
                for (value,) in table.database.fetch(
                    f"select {table.database.quote(column.name)} from {table.sql} limit 1"
                ):
                    return None if value is None else str(value)
        return None

    def _known(self, context: UnitContext, table: Table) -> pa.Schema:
        kinds = {column.name: column.type for column in content(table.columns) if column.type != ANY_NUMBER}
        real_text: set[str] = context.resources.get(("real text", self._address.url, table.name), set)
        return pa.schema(kinds | dict.fromkeys(undecided(table, real_text), pa.null()))

    def column_notes(self, job: str) -> str | None:
        if self._address.is_absent:
            return None
        with open_database(self._context, self._config.connection) as database:
            return ColumnNotes(database, self._name, job).read()

    def save_column_notes(self, job: str, notes: str) -> None:
        with open_database(self._context, self._config.connection) as database:
            ColumnNotes(database, self._name, job).write(notes)

    def columns_before_rebuild(self, context: UnitContext) -> pa.Schema | None:
        if self._address.is_absent:
            return None
        with open_database(context, self._config.connection) as database:
            return content(Table(database, self._name).columns)

    def commit(self, context: UnitContext, seen: DestinationState, rows: StagedRows, watermark: str | None) -> Outcome:
        member = Member(context, seen, rows, watermark)
        if not (shared := self._shared(context)):
            return self._write_alone(member)
        if member.can_share(self._config):
            return Outcome(deferred=shared.join(member))
        return shared.write_alone(member)

    def _shared(self, context: UnitContext) -> SharedCommit | None:
        if context.crew is None or context.load.encrypted_keys or self._address.engine.scheme != "duckdb":
            return None
        name = ("shared commit", self._address.url, self._name, context.crew)
        return context.resources.get(name, lambda: SharedCommit(self._write_together, self._write_alone))

    def _write_alone(self, member: Member) -> Outcome:
        context, seen, rows, watermark = member
        with open_database(context, self._config.connection) as database:
            incoming = Streamed(database, rows)  # It may go through all the rows, for which no lock is needed.
            with self.locked(database):
                return write_unit(context, self._config, self.table(context, database), seen, incoming, watermark, rows)

    def _write_together(self, party: Sequence[Member]) -> Frontier | None:
        context = party[0].context
        with open_database(context, self._config.connection) as database, self.locked(database):
            if not write_together(table := self.table(context, database), party):
                return None
            return Frontier(table.receipts.latest_end(context.unit.job), self._known(context, table))

    def keep_rejects(self, context: UnitContext, rows: StagedRows) -> None:
        with open_database(context, self._config.connection) as database, self.locked(database):
            context.confirm()
            # Not beside the shadow table of a rebuild: it will never be swapped in, and the user looks here.
            prepare_rejects(rejects := Table(database, self._name).rejects(), rows)
            write_rejects(rejects, context.unit.id, [context.unit.id], rows, adding=gathers_rejects(context.load))

    def receipts(self) -> list[Receipt]:
        with self._reading() as table:
            return table.receipts.select() if table and table.receipts.exist() else []

    def measure(self) -> Mapping[str, Tally]:
        with self._reading() as table:
            return table.tallies() if table else {}

    def rename(self, environment: str, old: str, new: str) -> None:
        if self._address.is_absent:
            return
        with open_database(self._context, self._config.connection) as database, self.locked(database):
            table = Table(database, self._name)
            receipts = table.receipts.select() if table.has_units else []
            moving = [item for item in receipts if item.unit.job == old and item.environment == environment]
            renamed = [replace(item, unit=item.unit._replace(job=new)) for item in moving]
            if {item.unit.id for item in renamed} & {item.unit.id for item in receipts}:
                raise Refusal(f"Both `{old}` and `{new}` have rows in {self.target}. Run `{new}` with --full instead.")
            label = database.concat(database.literal(new), f"substr({UNIT}, {len(old) + 1})")
            ids = [item.unit.id for item in moving]
            for part in (table, table.rejects(), table.sightings()):
                if part.has_units:
                    database.execute(f"update {part.sql} set {UNIT} = {label} where {part.of_units(ids)}")
            table.receipts.remove([*ids, *(item.unit.id for item in renamed)])
            table.receipts.write(*renamed)

    def begin_rebuild(self, job: str) -> None:
        if not self._address.is_absent:
            with open_database(self._context, self._config.connection) as database, self.locked(database):
                rebuild.discard(Table(database, self._name).shadow(job))

    def finish_rebuild(self, job: str, keep: Collection[str]) -> None:
        with open_database(self._context, self._config.connection) as database, self.locked(database):
            live = Table(database, self._name)
            if (shadow := live.shadow(job)).exists:
                rebuild.swap_in(self._config, live, shadow, [other for other in keep if other != job])
                rebuild.discard(live.shadow(job))

    def locked(self, database: Database) -> AbstractContextManager[None]:
        """The transaction that locks the table. The call itself may commit, to create the table of receipts."""
        name = database.locate(self._name)
        if not (receipts := Receipts(database, name)).exist():
            receipts.create()
        return database.transaction(name)

    def table(self, context: UnitContext, database: Database) -> Table:
        table = Table(database, self._name)
        return table.shadow(context.unit.job) if context.rebuild else table

    @contextmanager
    def _reading(self) -> Iterator[Table | None]:
        if self._address.is_absent:
            yield None
            return
        with open_database(self._context, self._config.connection, "read") as database:
            table = Table(database, self._name)
            yield table if table.has_units else None
