"""The schemas of the tables that jobs write. Unlike the ledger, these may be slow to reach or locked."""

from dataclasses import dataclass

from tidebook.config.tables import TableName
from tidebook.errors import Failure
from tidebook.runner.bound_job import BoundJob


@dataclass(frozen=True)
class Output:
    job: str
    table: str
    columns: dict[str, str]
    """Names and types."""
    note: str | None = None
    """Why there are none."""


def describe_outputs(bound_jobs: list[BoundJob]) -> list[Output]:
    """SQL and components get a dry run. A load shows its table as it is, since looking must not call on its source."""
    from tidebook.dryrun.run import dry_run

    found = {bound.job.name: [output] for bound in bound_jobs if (output := _loaded_output(bound))}
    for job in dry_run(bound for bound in bound_jobs if bound.job.sql or bound.job.component):
        note = next(iter((*job.errors, *job.unknown)), None)
        outputs = [Output(job.job, name, columns or {}, None if columns else note) for name, columns in job.outputs]
        found[job.job] = [Output(job.job, "Unknown", {}, note)] if note and not outputs else outputs
    return [output for name in dict.fromkeys(one.job.name for one in bound_jobs) for output in found.get(name, ())]


def _loaded_output(bound: BoundJob) -> Output | None:
    """For a job with keys, that of the first."""
    if not (to := bound.job.table_destination):
        return None
    from tidebook.destinations.table.table import Table
    from tidebook.engines.address import writable_address_of
    from tidebook.engines.columns import content
    from tidebook.engines.opening import open_database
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
