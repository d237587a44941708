"""Describes the tables that a group's jobs write, for the group's page."""

from dataclasses import dataclass

from tidebook.config.tables import TableName
from tidebook.errors import Failure
from tidebook.runner.bound_job import BoundJob


@dataclass(frozen=True)
class Output:
    """A table that a job writes, with its columns."""

    job: str
    table: str
    columns: dict[str, str]
    """Names and types."""
    note: str | None = None
    """Why the columns are unknown."""


def describe_outputs(bound_jobs: list[BoundJob]) -> list[Output]:
    """Describe the tables that these jobs write. This opens their databases, which may be slow or locked.

    SQL and component jobs get a dry run. A load's table is described as it is now, so that viewing a page never
    contacts a source.
    """
    from tidebook.dryrun.run import dry_run

    found = {bound.job.name: [output] for bound in bound_jobs if (output := _loaded_output(bound))}
    for job in dry_run(bound for bound in bound_jobs if bound.job.sql or bound.job.component):
        note = next(iter((*job.errors, *job.unknown)), None)
        outputs = [Output(job.job, name, columns or {}, None if columns else note) for name, columns in job.outputs]
        found[job.job] = [Output(job.job, "Unknown", {}, note)] if note and not outputs else outputs
    return [output for name in dict.fromkeys(one.job.name for one in bound_jobs) for output in found.get(name, ())]


def _loaded_output(bound: BoundJob) -> Output | None:
    """Describe the table of a load, for its first key. Return None if the job loads no table."""
    if not (to := bound.job.table_destination):
        return None
    from tidebook.engines.address import writable_address_of
    from tidebook.engines.columns import content
    from tidebook.engines.opening import open_database
    from tidebook.load.sql_table import Table
    from tidebook.rows.types import type_name

    runtime, job = bound.runtime, bound.job.name
    try:
        context = runtime.connector_context(bound.scope.child(dict(next(bound.unit_keys.items()).key)))
        if not writable_address_of(context, to.connection).is_absent:
            with open_database(context, to.connection, "read") as database:
                if (table := Table(database, TableName.parse(to.table.render(context.scope)))).exists:
                    columns = {column.name: type_name(column.type) for column in content(table.columns)}
                    return Output(job, runtime.secrets.mask(str(table.name)), columns)
    except Failure as error:
        return Output(job, to.table.source, {}, runtime.secrets.mask(str(error)))
    return Output(job, to.table.source, {}, "It has not been loaded yet.")
