"""Moving a project's ledger."""

from contextlib import closing

from tidebook.errors import Failure, UsageError
from tidebook.ledger import Ledger, is_postgres
from tidebook.runner.runtime import Runtime
from tidebook.templates import Url


def copy_ledger_to(runtime: Runtime, url: str) -> int:
    """`url` may hold `${env.NAME}`, which keeps a password off the command line."""
    project, source = runtime.project, runtime.ledger
    try:
        url = Url(url).render(runtime.scope())
    except (ValueError, Failure) as error:
        raise UsageError(str(error)) from error
    if is_postgres(runtime.ledger_url) or not is_postgres(url):
        raise UsageError("A ledger is copied from SQLite, which `ledger` must still name, to a postgresql:// URL.")
    if live := source.liveness().live_run_ids:
        raise UsageError(f"Run {min(live)} is under way. Copy the ledger when it has ended.")
    with closing(Ledger.open(url, project.root, project.lease, create=True)) as target:
        from tidebook.ledger.copy import copy_ledger

        rows = copy_ledger(source.db, target.db)
        target.views.install(project.context)
    return rows
