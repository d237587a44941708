"""`_tidebook_receipts`: one row for each unit in each table of a schema.

Every later release must read what is stored here. Add columns if need be; never change what one means.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from typing import Any

import pyarrow as pa

from tidebook.config.tables import TableName
from tidebook.connectors.receipts import Receipt, Tally
from tidebook.engines.columns import UNIT
from tidebook.engines.database import Database
from tidebook.engines.session import Literal
from tidebook.errors import Failure
from tidebook.planning.units import ALWAYS, Unit, Window, key_text, parse_key
from tidebook.times import Instant, parse_time, to_instant

FORMAT = 1
NAME = "_tidebook_receipts"

_TEXT, _NUMBER = pa.string(), pa.int64()
_COLUMNS = pa.schema(
    {
        "format": _NUMBER,
        "table_name": _TEXT,
        "unit": _TEXT,
        "job": _TEXT,
        "unit_key": _TEXT,
        "window_start": _NUMBER,
        "window_end": _NUMBER,
        "environment": _TEXT,
        "token": _TEXT,
        "pulled_rows": _NUMBER,
        "pulled_checksum": _TEXT,
        "held_rows": _NUMBER,
        "held_checksum": _TEXT,
        "watermark": _TEXT,
        "as_of": _NUMBER,
        "began_at": _NUMBER,
        "changed_at": _NUMBER,
        "basis": _TEXT,
        "version": _TEXT,
    }
)
_INDEXES = (("table_name", "unit"), ("table_name", "job", "unit_key", "window_end"), ("table_name", "held_rows"))


class Receipts:
    """Those of one table. A row with no token is a stray: a unit that has rows in the table, and lost its receipt."""

    def __init__(self, database: Database, table: TableName) -> None:
        self._database, self._table = database, table
        self.home = TableName(table.schema, NAME)
        self._sql = database.table_sql(self.home)
        self._name = table.name.lower()
        self._mine = f"table_name = {database.literal(self._name)}"

    def exist(self) -> bool:
        return self._database.exists(self.home)

    def create(self) -> None:
        """In a transaction of its own, since the first loads of several tables may all want to."""
        with self._database.transaction(self.home):
            if not self.exist():
                self._database.create(self.home, _COLUMNS)
                for names in _INDEXES:
                    self._database.index(self.home, map(_COLUMNS.field, names))

    def select(self, condition: str = "1 = 1") -> list[Receipt]:
        return [_receipt(row) for row in self._rows(condition) if row["token"]]

    def overlapping(self, unit: Unit) -> tuple[list[Receipt], list[str]]:
        """The receipts of the unit's job and key that overlap it, in any environment, and the ids of such strays."""
        rows = self._rows(self._overlaps(unit))
        return [_receipt(row) for row in rows if row["token"]], [row["unit"] for row in rows if not row["token"]]

    def overlap_any(self, units: Iterable[Unit]) -> bool:
        condition = " or ".join(map(self._overlaps, units))
        return bool(self._database.fetch(f"select 1 from {self._sql} where {self._mine} and ({condition}) limit 1"))

    def latest_end(self, job: str) -> Instant:
        """Of a job that has receipts."""
        mine = f"{self._mine} and job = {self._database.literal(job)}"
        return int(self._database.fetch(f"select max(window_end) from {self._sql} where {mine}")[0][0])

    def count_as_of(self, time: Instant) -> int:
        return int(
            self._database.fetch(f"select count(*) from {self._sql} where {self._mine} and as_of = {time}")[0][0]
        )

    def _overlaps(self, unit: Unit) -> str:
        literal = self._database.literal
        return (
            f"job = {literal(unit.job)} and unit_key = {literal(key_text(unit.key))} "
            f"and window_end > {unit.window.start} and window_start < {unit.window.end}"
        )

    def of(self, units: Iterable[str]) -> dict[str, Receipt]:
        return {receipt.unit.id: receipt for receipt in self.select(self._database.among("unit", units))}

    def are_none(self) -> bool:
        return not self._database.fetch(f"select 1 from {self._sql} where {self._mine} limit 1")

    def cover_table(self) -> bool:
        """Whether every unit that has rows in the table is listed here."""
        loaded = f"select {UNIT} from {self._database.table_sql(self._table)} where {UNIT} is not null"
        return not self._database.fetch(f"{loaded} except select unit from {self._sql} where {self._mine} limit 1")

    def note_strays(self) -> None:
        """For a table that has rows of units and no receipts: list the units, so that each can be replaced."""
        found = self._database.fetch(f"select distinct {UNIT} from {self._database.table_sql(self._table)}")
        self._insert([{**self._identity(unit_of(unit)), "unit": unit} for (unit,) in found if unit])

    def write(self, *receipts: Receipt) -> None:
        self._insert([{**self._identity(receipt.unit), **_row(receipt)} for receipt in receipts])

    def remove(self, units: Iterable[str] | None = None) -> None:
        """With no units, all of them."""
        which = "1 = 1" if units is None else self._database.among("unit", units)
        self._database.execute(f"delete from {self._sql} where {self._mine} and {which}")

    def set_held(self, receipts: Mapping[str, Receipt], held: Mapping[str, Tally]) -> None:
        if held:
            self.remove(held)
            self.write(*(replace(receipts[unit], held=tally) for unit, tally in held.items()))

    def empty_all(self) -> None:
        self._update("held_rows = 0, held_checksum = null", "held_rows > 0")

    def forget_checksums(self) -> None:
        self._update("held_checksum = null", "held_rows > 0")

    def _update(self, assignments: str, condition: str) -> None:
        self._database.execute(f"update {self._sql} set {assignments} where {self._mine} and {condition}")

    def _rows(self, condition: str) -> list[dict[str, Any]]:
        names = self._database.quote_all(_COLUMNS.names)
        found = self._database.fetch(f"select {names} from {self._sql} where {self._mine} and {condition}")
        rows = [dict(zip(_COLUMNS.names, row, strict=True)) for row in found]
        if any(row["format"] > FORMAT for row in rows):
            raise Failure(f"A newer release of Tidebook wrote the receipts of {self._table}. Upgrade Tidebook.")
        return sorted(rows, key=lambda row: (row["window_start"], row["unit"]))

    def _identity(self, unit: Unit) -> dict[str, Literal]:
        return {
            "format": FORMAT,
            "table_name": self._name,
            "unit": unit.id,
            "job": unit.job,
            "unit_key": key_text(unit.key),
            "window_start": unit.window.start,
            "window_end": unit.window.end,
        }

    def _insert(self, rows: list[dict[str, Literal]]) -> None:
        for first in range(0, len(rows), 500):
            values = (", ".join(map(self._database.literal, row.values())) for row in rows[first : first + 500])
            names = self._database.quote_all(rows[0])
            self._database.execute(f"insert into {self._sql} ({names}) values ({'), ('.join(values)})")


def unit_of(unit_id: str) -> Unit:
    """An id does not say where its window ends, so this one ends right after its start."""
    job, _, rest = unit_id.partition("/")
    first, _, key = rest.partition("/")
    with suppress(ValueError):
        start = to_instant(parse_time(first), UTC)
        return Unit(job, parse_key(key), Window(start, start + 1))
    return Unit(job, parse_key(rest), ALWAYS)


def rank(unit_id: str) -> tuple[int, str]:
    """Where two units have the same row, the greater rank keeps it."""
    return unit_of(unit_id).window.start, unit_id


def _row(receipt: Receipt) -> dict[str, Literal]:
    plain = ("environment", "token", "watermark", "as_of", "began_at", "changed_at", "basis", "version")
    return {
        **{name: getattr(receipt, name) for name in plain},
        "pulled_rows": receipt.pulled.rows,
        "pulled_checksum": receipt.pulled.checksum,
        "held_rows": receipt.held.rows,
        "held_checksum": receipt.held.checksum,
    }


def _receipt(row: dict[str, Any]) -> Receipt:
    return Receipt(
        unit=Unit(row["job"], parse_key(row["unit_key"]), Window(row["window_start"], row["window_end"])),
        environment=row["environment"],
        token=row["token"],
        pulled=Tally(row["pulled_rows"], row["pulled_checksum"]),
        held=Tally(row["held_rows"], row["held_checksum"]),
        watermark=row["watermark"],
        as_of=row["as_of"],
        began_at=row["began_at"],
        changed_at=row["changed_at"],
        basis=row["basis"],
        version=row["version"],
    )
