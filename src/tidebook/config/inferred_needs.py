"""Inferring `needs` from the tables that jobs read and load.

Without them, a job with windows could run a window before another job has loaded its rows, and never run it again.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TypeAlias, cast

from tidebook.config.checks import Examined
from tidebook.config.graph import all_needs, batch_entries, graph_problems, jobs_in
from tidebook.config.job import Job
from tidebook.config.problems import Problem
from tidebook.config.project import DEFAULT_ENVIRONMENT, Project
from tidebook.config.row_queries import RowQuery
from tidebook.config.tables import TableName, TableSource
from tidebook.errors import Failure
from tidebook.sql.references import Name, scan_tables_read
from tidebook.templates.template import HOLE

_Rows: TypeAlias = TableSource | Examined | RowQuery


def add_inferred_needs(project: Project) -> list[Problem]:
    """Add the inferred needs to a valid project, and return any errors that they cause."""
    jobs = cast(dict[str, Job], project.jobs)
    if not (found := list(_unordered(project))):
        return []
    for reader, loader in found:
        jobs[reader] = jobs[reader].replace(needs=(*jobs[reader].needs, loader))
    # Jobs that read each other's tables give no order.
    for reader, loader in [pair for pair in found if pair[0] in all_needs(project, [pair[1]])]:
        jobs[reader] = jobs[reader].replace(needs=tuple(need for need in jobs[reader].needs if need != loader))
    return list(graph_problems(project))


def _unordered(project: Project) -> Iterator[tuple[str, str]]:
    """Each pair of a windowed reader and a windowed loader of its table that no group or batch orders."""
    windowed = [job for job in project.jobs.values() if job.window]
    return (pair for pair in _readers_and_loaders(project, windowed, _rows_needed) if not _in_sequence(project, *pair))


def readers_and_loaders(project: Project, jobs: Collection[Job]) -> Iterator[tuple[str, str]]:
    """Among these jobs, each pair of a reader and a loader of one table, unless the reader already needs it."""
    return _readers_and_loaders(project, jobs, _rows_read)


def _readers_and_loaders(
    project: Project, jobs: Collection[Job], rows_of: Callable[[Job], list[_Rows]]
) -> Iterator[tuple[str, str]]:
    loads = [
        (job.name, to.connection, TableName.parse(to.table.source.lower()))
        for job in jobs
        if (to := job.table_destination) and to.table.is_constant
    ]
    for job in jobs:
        loaders: set[str] = set()
        for rows in rows_of(job):
            text = next(template for template in (rows.table, rows.sql) if template).source.lower()
            own = rows.connection or "warehouse"
            known = {job.name, *all_needs(project, [job.name])}
            # Most queries are ruled out here, so that start-up need not scan them.
            likely = [
                (name, str(table))
                for name, connection, table in loads
                if connection == own and name not in known and table.name in text
            ]
            if likely:
                read = _tables_of(rows, _catalogs(project, own))
                loaders.update(name for name, table in likely if table in read)
        yield from ((job.name, loader) for loader in sorted(loaders))


def _rows_read(job: Job) -> list[_Rows]:
    """All the sections with which a job reads tables."""
    inputs = (rows for rows in (job.each_row, *job.lookup.values()) if rows and not rows.files)
    return [*([job.table_source] if job.table_source else _rows_needed(job)), *inputs]


def _rows_needed(job: Job) -> list[_Rows]:
    """The sections that give a job needs. The job must be safe to repeat, since a need makes units stale."""
    if job.table_source:
        return [job.table_source] if job.write_mode not in (None, "append") else []
    if job.reconcile:
        return [job.reconcile.source, job.reconcile.target]
    return [job.check] if job.check else []


def _in_sequence(project: Project, one: str, other: str) -> bool:
    """Whether a group or batch orders two jobs. All batches count as one sequence, as they may wait for each other."""
    sequences = [list(group.jobs) for group in project.groups.values() if group.parallel == 1]
    sequences.append([entry for batch in project.batches.values() for entry in batch_entries(batch)])
    for sequence in sequences:
        places = [{one, other}.intersection(jobs_in(project, entry)) for entry in sequence]
        if {one} in places and {other} in places:
            return True
    return False


def _tables_of(rows: _Rows, catalogs: Collection[str]) -> set[str]:
    """The tables that a section reads, in lower case, as `str(TableName)` writes them."""
    names: list[Name] = []
    if rows.table:
        with suppress(Failure):
            names = [tuple(filter(None, TableName.parse(rows.table.source.lower())))]
    elif rows.sql:
        names = scan_tables_read("".join(part if isinstance(part, str) else HOLE for part in rows.sql.parts).lower())
    # A schema may be named like the database, so both readings count.
    names += [name[1:] for name in names if name[0] in catalogs]
    return {str(TableName.of(name)) for name in names if len(name) in (1, 2)}


def _catalogs(project: Project, connection: str) -> set[str]:
    """The names of the connection's database, in any environment."""
    layers = map(project.connections_in, (DEFAULT_ENVIRONMENT, *project.environments))
    urls = (layer[connection].url.source.lower() for layer in layers if connection in layer)
    return {PurePosixPath(url.partition("?")[0]).stem for url in urls}
