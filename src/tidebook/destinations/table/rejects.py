"""`<table>_rejects`: the rows that could not be loaded, each with its place and the reason."""

from collections.abc import Iterable

import pyarrow as pa

from tidebook.config.job import Load
from tidebook.destinations.table.drift import fit
from tidebook.destinations.table.incoming import labelled
from tidebook.destinations.table.table import Table
from tidebook.destinations.table.write import relabel
from tidebook.engines.columns import UNIT
from tidebook.rows.staging import StagedRows


def gathers_rejects(load: Load) -> bool:
    """Whether a unit's earlier rejects must stay, because its next read need not bring those rows again."""
    return load.write_mode == "append" or load.is_incremental


def prepare_rejects(rejects: Table, staged: StagedRows | None) -> None:
    if staged and staged.rejected:
        fit(rejects, staged.rejects().schema)


def clear_rejects(rejects: Table, units: Iterable[str]) -> None:
    if rejects.has_units:
        rejects.delete(rejects.of_units(units))


def write_rejects(rejects: Table, unit: str, superseded: list[str], staged: StagedRows | None, *, adding: bool) -> None:
    """With `adding`, earlier rejects stay, and one that comes again is kept once."""
    if not rejects.has_units:
        return
    database = rejects.database
    if adding:
        relabel(rejects, [other for other in superseded if other != unit], unit)
    else:
        clear_rejects(rejects, superseded)
    if not staged or not staged.rejected:
        return
    rows = staged.rejects()
    columns = pa.schema(rejects.fields(rows.schema.names))
    if not adding:
        database.load(rejects.name, labelled(database, rows, columns, unit))
        return
    names = database.quote_all([*columns.names, UNIT])
    new = database.temporary("_tidebook_rejects", f"select {names} from {rejects.sql} where 1 = 0")
    database.load(new, labelled(database, rows, columns, unit))
    database.delete_matching(rejects.name, new, ["raw", UNIT])
    database.execute(f"insert into {rejects.sql} ({names}) select {names} from {database.table_sql(new)}")
