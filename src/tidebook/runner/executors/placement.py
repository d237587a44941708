"""Which of a job's data a worker on another machine cannot reach."""

from tidebook.config.checks import Examined
from tidebook.config.files import FileDestination, FileSource
from tidebook.config.http import HttpDestination
from tidebook.config.job import Job
from tidebook.config.model import walk
from tidebook.config.tables import TableSource
from tidebook.task import Site
from tidebook.templates import FilePath, Glob


def local_database(site: Site, job: Job) -> str | None:
    """The database file that the job reads or runs SQL in, which keeps all of its work on the runner."""
    if job.action in ("shell", "python", "load"):
        names = [job.from_.connection] if isinstance(job.from_, TableSource) else []
    else:
        examined = (part for _, part in walk([job.check, job.reconcile]) if isinstance(part, Examined))
        names = [part.connection for part in examined] or [job.connection]
    return next(filter(None, (_database_file(site, name) for name in names)), None)


def commits_on_runner(site: Site, job: Job) -> bool:
    to = job.to
    if isinstance(to, FileDestination):
        return _is_folder(site, to.connection, to.files)
    if isinstance(to, HttpDestination):  # It stores replies and refused rows as it sends.
        return bool(_database_file(site, to.responses.connection if to.responses else "warehouse"))
    return bool(to and _database_file(site, to.connection))


def needs_project_folder(site: Site, job: Job) -> bool:
    source = job.from_
    reads_folder = isinstance(source, FileSource) and _is_folder(site, source.connection, source.files)
    return job.starts_processes or reads_folder


def _database_file(site: Site, connection: str) -> str | None:
    from tidebook.engines.address import address_of

    address = address_of(site, connection)
    return address.label if address.kind.startswith(("duckdb", "sqlite")) else None


def _is_folder(site: Site, connection: str | None, path: FilePath | Glob) -> bool:
    address = (site.connection(connection).url if connection else path).render(site.scope)
    return "://" not in address or address.startswith("file://")
