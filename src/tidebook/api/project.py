"""The Python API: a method for each command."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidebook.config.project import Project as Config
from tidebook.invocation.arguments import When, check_names
from tidebook.invocation.checks import backfill_work, checked_work
from tidebook.invocation.context import Caller
from tidebook.invocation.foreground import RunResult, execute
from tidebook.planning.plan import Planned
from tidebook.planning.units import Unit
from tidebook.runner.alerts import check_notify_urls
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.explain import explain_all_params
from tidebook.runner.logs import Line
from tidebook.runner.results import Observer
from tidebook.runner.selection import Selection

# Each method imports its own command, so that a run with nothing to do pays for none of the others.
if TYPE_CHECKING:
    from tidebook.api.board import Board
    from tidebook.api.runs import RunBook
    from tidebook.api.schedules import Schedules
    from tidebook.dryrun.preview import Preview
    from tidebook.dryrun.run import DryJob
    from tidebook.operations.prune import Pruned
    from tidebook.reports.alerts import AlertProblem
    from tidebook.reports.batches import BatchStatus
    from tidebook.reports.history import PastRun
    from tidebook.reports.query import Rows
    from tidebook.reports.status import JobStatus
    from tidebook.reports.verify import Verification


class Project:
    """A project's folder, in one environment, with the parameters of an invocation.

    A wrong call or config raises UsageError. A run that fails does not raise: its result says so.
    """

    def __init__(
        self,
        folder: str | Path = ".",
        *,
        environment: str | None = None,
        params: Mapping[str, object] | None = None,
        now: When | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.caller = Caller.at(Path(folder), environment, params or {}, now, observer)

    @classmethod
    def of(cls, caller: Caller) -> Project:
        """For a config that has been loaded already."""
        project = cls.__new__(cls)
        project.caller = caller
        return project

    def using(self, *, environment: str | None = None, params: Mapping[str, object] = {}) -> Project:
        """The same project in another environment, or with more parameters."""
        return Project.of(self.caller.using(environment, params))

    @property
    def config(self) -> Config:
        return self.caller.config

    @property
    def environment(self) -> str:
        return self.caller.environment

    @property
    def runs(self) -> RunBook:
        from tidebook.api.runs import RunBook

        return RunBook(self.caller)

    @property
    def board(self) -> Board:
        from tidebook.api.board import Board

        return Board(self.caller)

    @property
    def schedules(self) -> Schedules:
        from tidebook.api.schedules import Schedules

        return Schedules(self.caller)

    # Before a run

    def validate(self) -> None:
        """Raises ConfigError, which lists every mistake."""
        check_names(self.config, self.config.jobs.values(), self.caller.params)
        with self.caller.runtime() as runtime:
            check_notify_urls(runtime)

    def params(self, job: str, *, group: str | None = None, date: When | None = None) -> dict[str, dict[str, Any]]:
        """Each parameter's value, the layer that it is from, and the layers that it hides."""
        self.config.job(job)  # refuses a group or batch
        with self.caller.runtime() as runtime:
            return explain_all_params(
                Selection(runtime, [job], self.caller.options(date=date, group=group)).listed()[0]
            )

    def plan(self, *names: str, date: When | None = None) -> list[Planned]:
        with self.caller.runtime() as runtime:
            return checked_work(runtime, names, self.caller.options(date=date)).plan()

    def preview(self, job: str, *, date: When | None = None, rows: int = 5, send: bool = False) -> Preview:
        """The first rows of a job's latest unit. `send` allows requests that may have effects."""
        from tidebook.dryrun.preview import preview

        self.config.job(job)  # refuses a group or batch
        with self.caller.runtime() as runtime:
            return preview(checked_work(runtime, [job], self.caller.options(date=date)).listed()[0], rows, send)

    def dry_run(
        self, *names: str, date: When | None = None, stages: Sequence[str] = (), session: bool = False
    ) -> list[DryJob]:
        """What each job would send and which columns it would write. No table, file or state is changed."""
        from tidebook.dryrun.run import dry_run, jobs_to_try

        options = self.caller.options(date=date, stages=stages, session=session)
        with self.caller.runtime() as opened:
            return dry_run(jobs_to_try(checked_work(opened, names, options)))

    def export(self, group: str, dialect: str, *, name: str | None = None, skip: Sequence[str] = ()) -> str:
        """A group's SQL and component jobs as one stored procedure, for `postgres` or `bigquery`."""
        from tidebook.operations.export import export

        with self.caller.runtime() as runtime:
            return export(runtime, group, self.caller.options(), dialect, name or group.replace(".", "_"), skip)

    # Running

    def run(
        self,
        *names: str,
        date: When | None = None,
        threads: int | None = None,
        full: bool = False,
        partial: bool = False,
        resume: bool = False,
        stages: Sequence[str] = (),
        session: bool = False,
        group: str | None = None,
    ) -> RunResult:
        """Do what is new, failed, stale or in grace. With no names, for the whole project."""
        options = self.caller.options(
            date=date,
            threads=threads,
            full=full,
            partial=partial,
            resume=resume,
            stages=stages,
            session=session,
            group=group,
        )
        with self.caller.runtime() as opened:
            return execute(opened, "run", checked_work(opened, names, options))

    def backfill(
        self,
        name: str,
        start: When | None = None,
        end: When | None = None,
        *,
        keys: Mapping[str, str] | None = None,
        threads: int | None = None,
        group: str | None = None,
        current_params: bool = False,
    ) -> RunResult:
        """Do a range again whatever the ledger says, or with no `end` only `start`. A time as `end` is excluded.

        Each unit keeps the parameter values that it was done with, unless others are given or `current_params` is set.
        """
        options = self.caller.options(keys=keys, threads=threads, group=group, keeps_params=not current_params)
        with self.caller.runtime() as runtime:
            return execute(runtime, "backfill", backfill_work(runtime, name, start, end, options))

    def skip(
        self,
        job: str,
        start: When,
        end: When | None = None,
        *,
        keys: Mapping[str, str] | None = None,
        group: str | None = None,
    ) -> list[Unit]:
        """Close the failed, missing and stale units of a range until a backfill, and return them."""
        from tidebook.operations.skip import skip

        with self.caller.runtime() as runtime:
            return skip(runtime, job, start, end, self.caller.options(keys=keys, group=group))

    def stop(self, run_id: int, *, force: bool = False) -> None:
        """Ask a run to stop, and return at once."""
        from tidebook.operations.stop import stop_run

        with self.caller.runtime() as runtime:
            stop_run(runtime, run_id, force)

    def open_batch(self, name: str, start: When, end: When | None = None) -> int:
        """Open one date, or a range of them, and return how many that was."""
        from tidebook.operations.batch_dates import open_dates

        with self.caller.runtime() as runtime:
            return open_dates(runtime, name, self.caller.options(), start, end)

    def abort_batch(self, name: str, start: When, end: When | None = None) -> int:
        from tidebook.operations.batch_dates import abort_dates

        with self.caller.runtime() as runtime:
            return abort_dates(runtime, name, self.caller.options(), start, end)

    # After a run

    def status(self, *names: str) -> list[JobStatus]:
        from tidebook.reports.status import job_status

        with self.caller.runtime() as runtime:
            bound_jobs = Selection(runtime, names, self.caller.options()).listed()
            return [job_status(bound, read_destination=True) for bound in bound_jobs]

    def alert_problems(self) -> list[AlertProblem]:
        """The alerts that wait to be sent, and those that were shortened or set aside in the last week."""
        from tidebook.reports.alerts import alert_problems

        with self.caller.runtime() as runtime:
            return alert_problems(runtime)

    def batches(self, *names: str) -> list[BatchStatus]:
        """Where each date stands, for the batches among these names. With none, for all."""
        from tidebook.reports.batches import batch_statuses

        with self.caller.runtime() as runtime:
            nodes = Selection(runtime, names, self.caller.options()).batches
            return [status for node in nodes for status in batch_statuses(node)]

    def history(self, name: str | None = None, *, status: str | None = None, limit: int = 20) -> list[PastRun]:
        from tidebook.reports.history import past_runs

        with self.caller.runtime() as runtime:
            return past_runs(runtime, name, status, limit)

    def logs(
        self, run_id: int | None = None, attempt_id: int | None = None, *, name: str | None = None
    ) -> Iterator[Line]:
        """With no id, of the latest run, or the latest that included `name`."""
        from tidebook.reports.history import log_lines

        with self.caller.runtime() as runtime:
            return log_lines(runtime, run_id, attempt_id, name)

    def verify(self, *names: str, repair: bool = False) -> list[Verification]:
        from tidebook.reports.verify import verify

        return verify(self.caller, names, repair)

    @contextmanager
    def query(self, sql: str, *, connection: str = "warehouse", ledger: bool = False) -> Iterator[Rows]:
        """The result of a read-only query, as column names and a stream of rows."""
        from tidebook.reports.query import query_connection, query_ledger

        with (
            self.caller.runtime() as runtime,
            query_ledger(runtime, sql)
            if ledger
            else query_connection(self.caller.connector_context(runtime), connection, sql) as rows,
        ):
            yield rows

    # Upkeep

    def rename(self, old: str, new: str) -> None:
        """Hand the history and rows of a job or batch that is gone from the project to its new name."""
        from tidebook.runner.rename import rename_batch, rename_job

        with self.caller.runtime() as runtime:
            if new in self.config.batches:
                rename_batch(runtime, old, new)
            else:
                rename_job(BoundJob(runtime, self.config.job(new), self.caller.options()), old)

    def prune(self, older_than: str, *, dry_run: bool = False) -> Pruned:
        """Remove this environment's history and logs that are older than an ISO 8601 duration."""
        from tidebook.operations.prune import prune

        with self.caller.runtime() as runtime:
            return prune(runtime, older_than, self.caller.now, dry_run)

    def copy_ledger(self, url: str) -> int:
        """Copy the SQLite ledger to an empty PostgreSQL one, and return how many rows that was."""
        from tidebook.operations.copy_ledger import copy_ledger_to

        with self.caller.runtime() as runtime:
            return copy_ledger_to(runtime, url)
