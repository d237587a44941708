"""Looking into the tables that jobs write. Unlike the ledger, these may be slow to reach or locked."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tidebook.config.http import HttpDestination
from tidebook.config.tables import TableDestination, TableName
from tidebook.errors import Failure
from tidebook.ledger.reports import AttemptReport
from tidebook.planning.parameters import SYSTEM
from tidebook.runner.binding import Binding
from tidebook.templates import Scope

if TYPE_CHECKING:
    from tidebook.api.project import Project
    from tidebook.connectors.databases.table import Table


@dataclass(frozen=True)
class Rejects:
    table: str | None
    """None if no table holds them. A load into files keeps them in a file, which its log names."""
    rows: list[dict[str, Any]]
    """Each with `file`, `line`, `reason` and `raw`."""


@dataclass(frozen=True)
class Output:
    job: str
    table: str
    columns: dict[str, str]
    """Names and types."""
    note: str | None = None
    """Why there are none."""


def rejects_of(project: Project, attempt: AttemptReport, limit: int) -> Rejects:
    given = {name: one["value"] for name, one in attempt.params.items() if one["from"] != SYSTEM}
    params = {name: value for name, value in given.items() if value != "***"}
    project = project.using(environment=attempt.environment, params=params)
    with project.session() as session:
        binding = Binding(session, project.config.job(attempt.unit.job), project.call())
        with _table(binding, binding.unit_scope(attempt.unit, {})) as table:
            if table is None or not (rejects := table.rejects()).has_units:
                return Rejects(None, [])
            names = ("file", "line", "reason", "raw")
            columns = ", ".join(map(rejects.database.quote, names))
            where = rejects.of_units([attempt.unit.id])
            rows = rejects.database.fetch(
                f"select {columns} from {rejects.sql} where {where} order by 1, 2 limit {limit}"
            )
        masked = ([session.secrets.mask(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        return Rejects(str(rejects.name), [dict(zip(names, row, strict=True)) for row in masked])


def outputs_of(bindings: list[Binding]) -> list[Output]:
    """SQL and components get a dry run. A load shows its table as it is, since looking must not call on its source."""
    from tidebook.api.dry_run import dry_run

    found = {binding.job.name: [output] for binding in bindings if (output := _loaded_output(binding))}
    for job in dry_run(binding for binding in bindings if binding.job.sql or binding.job.component):
        note = next(iter((*job.errors, *job.unknown)), None)
        outputs = [Output(job.job, name, columns or {}, None if columns else note) for name, columns in job.outputs]
        found[job.job] = outputs or [Output(job.job, "Unknown", {}, note)] * bool(note)
    return [output for name in dict.fromkeys(one.job.name for one in bindings) for output in found.get(name, ())]


def _loaded_output(binding: Binding) -> Output | None:
    """For a job with keys, that of the first."""
    if not isinstance(to := binding.job.to, TableDestination):
        return None
    from tidebook.connectors.databases.columns import content
    from tidebook.connectors.rows import type_name

    try:
        with _table(binding, binding.scope.child(dict(next(binding.identity.items()).key))) as table:
            if table is None or not table.exists:
                return Output(binding.job.name, to.table.source, {}, "It has not been loaded yet.")
            columns = {column.name: type_name(column.type) for column in content(table.columns)}
            return Output(binding.job.name, str(table.name), columns)
    except Failure as error:
        return Output(binding.job.name, to.table.source, {}, binding.session.secrets.mask(str(error)))


@contextmanager
def _table(binding: Binding, scope: Scope) -> Iterator[Table | None]:
    from tidebook.connectors.databases import open_database
    from tidebook.connectors.databases.address import writable_address_of
    from tidebook.connectors.databases.table import Table

    to, site = binding.job.to, binding.session.site(scope)
    place = to.responses if isinstance(to, HttpDestination) else to if isinstance(to, TableDestination) else None
    connection = place.connection if place else "warehouse"
    if not (place or isinstance(to, HttpDestination)) or writable_address_of(site, connection).is_absent:
        yield None
        return
    name = place.table.render(scope) if place else re.sub(r"\W", "_", binding.job.name)
    with open_database(site, connection, "read") as database:
        yield Table(database, TableName.parse(name))
