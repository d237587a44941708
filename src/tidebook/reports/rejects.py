"""Reads the rows that a load rejected, from wherever its destination keeps them."""

import json
import re
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from tidebook.config.files import FileDestination
from tidebook.config.http import HttpDestination
from tidebook.config.tables import TableDestination, TableName
from tidebook.connectors.context import ConnectorContext
from tidebook.invocation.context import Invocation
from tidebook.ledger.reports import AttemptReport
from tidebook.planning.parameters import SYSTEM
from tidebook.planning.units import Unit
from tidebook.runner.bound_job import BoundJob

_COLUMNS = ("file", "line", "reason", "raw")


@dataclass(frozen=True)
class Rejects:
    """The rejected rows of one unit, and where they are stored."""

    table: str | None = None
    """The table that holds them."""
    file: str | None = None
    """The file that holds them, for a load into files."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Each with `file`, `line`, `reason` and `raw`."""
    note: str | None = None
    """Why the rows cannot be shown."""


def read_rejects(invocation: Invocation, attempt: AttemptReport, limit: int) -> Rejects:
    """Read the rejected rows of an attempt's unit, with secrets masked."""
    params = {name: one["value"] for name, one in attempt.params.items() if one["from"] != SYSTEM}
    unmasked = {name: value for name, value in params.items() if value != "***"}
    invocation = invocation.using(attempt.environment, unmasked)
    unit, job = attempt.unit, invocation.config.job(attempt.unit.job)
    with invocation.runtime() as runtime:
        context = runtime.connector_context(BoundJob(runtime, job, invocation.options()).unit_scope(unit, {}))
        match job.to:
            case FileDestination() as to:
                found = _read_file(context, to, unit, limit)
            case (TableDestination() as place) | HttpDestination(responses=place) if place:
                found = _read_table(context, place.connection, place.table.render(context.scope), unit, limit)
            case HttpDestination():
                found = _read_table(context, "warehouse", re.sub(r"\W", "_", job.name), unit, limit)
            case None:
                found = Rejects()
            case _:
                found = Rejects(note="The rejected rows of this kind of destination cannot be shown here.")
        mask = runtime.secrets.mask
        rows = [
            {name: mask(cell) if isinstance(cell, str) else cell for name, cell in row.items()} for row in found.rows
        ]
        return replace(found, table=found.table and mask(found.table), file=found.file and mask(found.file), rows=rows)


def _read_table(context: ConnectorContext, connection: str, name: str, unit: Unit, limit: int) -> Rejects:
    from tidebook.engines.address import writable_address_of
    from tidebook.engines.opening import open_database
    from tidebook.engines.spark.choice import spark_of
    from tidebook.load.sql_table import Table

    if spark_of(context, connection):
        return Rejects(table=f"{name}_rejects", note="That table is in Spark. Read it with `tidebook query`.")
    if writable_address_of(context, connection).is_absent:
        return Rejects()
    with open_database(context, connection, "read") as database:
        if not (table := Table(database, TableName.parse(name)).rejects()).has_units:
            return Rejects()
        columns, where = ", ".join(map(database.quote, _COLUMNS)), table.of_units([unit.id])
        rows = database.fetch(f"select {columns} from {table.sql} where {where} order by 1, 2 limit {limit:d}")
    return Rejects(table=str(table.name), rows=[dict(zip(_COLUMNS, row, strict=True)) for row in rows])


def _read_file(context: ConnectorContext, to: FileDestination, unit: Unit, limit: int) -> Rejects:
    from tidebook.destinations.files.destination import open_writer
    from tidebook.destinations.files.folder import Folder, rejects_name
    from tidebook.stores.manifests import manifest_name

    folder = open_writer(context, to)
    assert isinstance(folder, Folder)
    path = folder.path(rejects_name(to, manifest_name(context.environment, unit)))
    if not folder.store.stat(path):
        return Rejects()
    if to.encrypt:
        return Rejects(file=folder.store.describe(path), note="That file is encrypted, like the job's other files.")
    with folder.store.open(path) as stream:
        records = [json.loads(line) for line in islice(stream, limit)]
    return Rejects(
        file=folder.store.describe(path), rows=[{name: one.get(name) for name in _COLUMNS} for one in records]
    )
