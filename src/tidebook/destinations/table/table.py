"""A table that Tidebook writes to, within one session."""

import hashlib
from collections.abc import Collection, Iterable, Mapping

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.connectors.receipts import Tally
from tidebook.destinations.table.receipts import Receipts
from tidebook.engines.columns import UNIT, by_name, content, find
from tidebook.engines.database import Database
from tidebook.errors import Failure, suggest
from tidebook.rows.tallies import add, subtract

NOTHING = Tally(0, None)


class Table:
    def __init__(self, database: Database, name: TableName) -> None:
        self.database = database
        self.name = database.locate(name)
        self.sql = database.table_sql(self.name)
        self.receipts = Receipts(database, self.name)
        self.exists = False
        self.columns = pa.schema([])
        self.look()

    def look(self) -> None:
        found = self.database.columns(self.name)
        self.exists, self.columns = found is not None, found or pa.schema([])

    @property
    def has_units(self) -> bool:
        """If not, any receipts are those of an earlier table of this name."""
        return find(self.columns, UNIT) is not None

    def rejects(self) -> "Table":
        return self._beside(f"{self.name.name}_rejects")

    def sightings(self) -> "Table":
        """For `history`: the windows in which each key was seen."""
        return self._beside(f"_tidebook_seen_{self.name.name}")

    def shadow(self, job: str) -> "Table":
        """Where a job's `--full` run writes."""
        return self._beside(f"_tidebook_full_{_digest(job)}_{self.name.name}")

    def _beside(self, name: str) -> "Table":
        if (longest := self.database.longest_name) and len(name.encode()) > longest:
            name = f"{name.encode()[: longest - 9].decode(errors='ignore')}_{_digest(name.lower())}"
        return Table(self.database, TableName(self.name.schema, name))

    def fields(self, names: Iterable[str]) -> list[pa.Field]:
        """The columns with these names, as the table spells them."""
        known = by_name(self.columns)
        for name in (names := list(names)):
            if name.lower() not in known:
                raise Failure(f"{self.name} has no column `{name}`.{suggest(name, content(self.columns).names)}")
        return [known[name.lower()] for name in names]

    def of_units(self, units: Iterable[str]) -> str:
        return self.database.among(UNIT, units)

    def delete(self, condition: str) -> None:
        self.database.execute(f"delete from {self.sql} where {condition}")

    def has_rows(self, condition: str = "1 = 1") -> bool:
        return bool(self.database.fetch(f"select 1 from {self.sql} where {condition} limit 1"))

    def tallies(self, condition: str = "1 = 1") -> dict[str, Tally]:
        names = self.database.quote_all([*content(self.columns).names, UNIT])
        query = f"select {names} from {self.sql} where {UNIT} is not null and {condition}"
        return self.database.tallies(query, self.columns)

    def tally(self, unit: str, condition: str = "1 = 1") -> Tally:
        return self.tallies(f"{self.of_units([unit])} and {condition}").get(unit, NOTHING)

    def account(self, removed: Mapping[str, Tally], added: Mapping[str, Tally], but: Collection[str]) -> None:
        """Keep the receipts right of units that lost or gained rows."""
        if units := [unit for unit in {*removed, *added} if unit not in but and removed.get(unit) != added.get(unit)]:
            receipts = self.receipts.of(units)
            held = {
                unit: moved(receipt.held, removed.get(unit, NOTHING), added.get(unit, NOTHING))
                for unit, receipt in receipts.items()
            }
            self.receipts.set_held(receipts, held)


def moved(held: Tally, removed: Tally = NOTHING, added: Tally = NOTHING) -> Tally:
    """Any tally of no rows counts as nothing, whatever its checksum."""
    if removed.rows:
        held = subtract(held, removed)
    if added.rows:
        held = add(held, added) if held.rows else added
    return held if held.rows else NOTHING


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
