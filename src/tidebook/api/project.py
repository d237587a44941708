"""Everything that can be done with a project."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidebook.api import history
from tidebook.api.request import When, check_names, check_spelling, read_now, read_range, read_time
from tidebook.api.runs import RunResult, execute, stop_run
from tidebook.config.load import load_project
from tidebook.config.project import DEFAULT_ENVIRONMENT
from tidebook.config.project import Project as Config
from tidebook.errors import UsageError, suggest
from tidebook.planning.parameters import PARTIAL, RESUME
from tidebook.planning.plan import Planned
from tidebook.planning.units import Window
from tidebook.runner.advice import command
from tidebook.runner.batch import BatchNode
from tidebook.runner.binding import Binding
from tidebook.runner.call import Call
from tidebook.runner.explain import explain_all
from tidebook.runner.guards import check_distinct
from tidebook.runner.logs import Line
from tidebook.runner.results import Observer
from tidebook.runner.session import Session
from tidebook.runner.survey import Survey
from tidebook.runner.work import Work
from tidebook.templates import Text

if TYPE_CHECKING:
    from tidebook.api.batches import BatchStatus
    from tidebook.api.board import Board
    from tidebook.api.dry_run import DryJob
    from tidebook.api.preview import Preview
    from tidebook.api.prune import Pruned
    from tidebook.api.query import Table
    from tidebook.api.run_book import RunBook
    from tidebook.api.schedules import Schedules
    from tidebook.api.status import JobStatus
    from tidebook.api.verify import Verification
    from tidebook.ledger.findings import Finding


class Project:
    """A project's folder, in one environment, with the parameters of an invocation.

    A wrong call or config raises UsageError. A run that fails does not raise: its result says so.
    """

    def __init__(
        self,
        folder: str | Path | Config = ".",
        *,
        environment: str | None = None,
        params: Mapping[str, str] | None = None,
        now: When | None = None,
        observer: Observer | None = None,
    ) -> None:
        self._params = {name: str(value) for name, value in (params or {}).items()}
        self.config = folder if isinstance(folder, Config) else load_project(Path(folder), self._params)
        self.environment = environment or self._params.get("environment") or DEFAULT_ENVIRONMENT
        self.config.environment(self.environment)
        self._now = None if now is None else read_now(now, self.config)
        self.observer = observer or Observer()

    def using(self, *, environment: str | None = None, params: Mapping[str, str] = {}) -> Project:
        """The same project in another environment, or with more parameters."""
        environment = environment or params.get("environment") or self.environment
        other = Project(self.config, environment=environment, params={**self._params, **params}, observer=self.observer)
        other._now = self._now
        return other

    @property
    def runs(self) -> RunBook:
        from tidebook.api.run_book import RunBook

        return RunBook(self)

    @property
    def board(self) -> Board:
        from tidebook.api.board import Board

        return Board(self)

    @property
    def schedules(self) -> Schedules:
        from tidebook.api.schedules import Schedules

        return Schedules(self)

    def session(self) -> Session:
        return Session(self.config, self.environment, self._now, self.observer)

    def call(self, *, date: When | None = None, partial: bool = False, resume: bool = False, **more: Any) -> Call:
        flags = {name: "Y" for name, on in ((PARTIAL, partial), (RESUME, resume)) if on}
        dated = {} if date is None else {"business_date": str(read_time(date, "--date"))}
        values = {**self._params, **flags, **dated}
        return Call(invocation={name: Text.literal(value) for name, value in values.items()}, **more)

    def work(self, session: Session, names: Sequence[str], call: Call) -> Work:
        """What these names stand for, checked so far that a mistake is found before anything runs."""
        work = Work(session, names, call)
        bindings = [*work.bindings(), *work.other_bindings()]
        check_names(self.config, (binding.job for binding in bindings), call.invocation)
        check_spelling(bindings, call.invocation)
        for binding in bindings:
            binding.check()
            Survey(binding).check_call()
            if binding.within and binding.job.name in names:
                Survey(binding).describe_range()
        check_distinct(work.bindings())
        return work

    def command(self, *words: str) -> str:
        """A command line for this project and environment, to show to the user."""
        with self.session() as session:
            return command(session, *words)

    def validate(self) -> None:
        """Raises ConfigError, which lists every mistake."""
        check_names(self.config, self.config.jobs.values(), self._params)

    def plan(self, *names: str, date: When | None = None) -> list[Planned]:
        with self.session() as session:
            return self.work(session, names, self.call(date=date)).plan()

    def preview(self, job: str, *, date: When | None = None, rows: int = 5, send: bool = False) -> Preview:
        """The first rows of a job's latest unit. `send` allows requests that may have effects."""
        from tidebook.api.preview import preview

        with self.session() as session:
            self.config.job(job)
            return preview(self.work(session, [job], self.call(date=date)).listed()[0], rows, send)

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
        call = self.call(date=date, partial=partial, resume=resume, threads=threads, full=full, stages=tuple(stages))
        with self.session() as opened:
            return execute(opened, "run", self.work(opened, names, replace(call, session=session, group=group)))

    def dry_run(
        self, *names: str, date: When | None = None, stages: Sequence[str] = (), session: bool = False
    ) -> list[DryJob]:
        """What each job would send and which columns it would write. No table, file or state is changed."""
        from tidebook.api.dry_run import dry_run

        with self.session() as opened:
            call = self.call(date=date, stages=tuple(stages), session=session)
            return dry_run(self.work(opened, names, call).bindings())

    def export(self, group: str, dialect: str, *, name: str | None = None, skip: Sequence[str] = ()) -> str:
        """A group's SQL and component jobs as one stored procedure, for `postgres` or `bigquery`."""
        from tidebook.api.export import export

        with self.session() as session:
            work = Work(session, [group], self.call())
            check_names(self.config, (binding.job for binding in work.bindings()), self._params)
            check_spelling(work.bindings(), self._params)
            return export(work, dialect, name or group.replace(".", "_"), skip)

    def backfill(
        self,
        name: str,
        start: When | None = None,
        end: When | None = None,
        *,
        keys: Mapping[str, str] | None = None,
        threads: int | None = None,
        group: str | None = None,
    ) -> RunResult:
        """Do a range again whatever the ledger says. A date includes its whole day, and a time as `end` is excluded."""
        call = self.call(keys=keys or {}, threads=threads, group=group)
        with self.session() as session:
            return execute(session, "backfill", self.backfill_work(session, name, start, end, call))

    def backfill_work(self, session: Session, name: str, start: When | None, end: When | None, call: Call) -> Work:
        within = None if start is None or end is None else read_range(start, end, self._zone_of(name))
        work = self.work(session, [name], replace(call, redo=True, within=within))
        self._announce_range([batch.binding for batch in work.batches] or work.listed(), within)
        return work

    def _zone_of(self, name: str) -> tzinfo:
        named = self.config.jobs.get(name) or self.config.batches.get(name)
        return self.config.zone_of(named) if named else self.config.timezone

    def _announce_range(self, bindings: list[Binding], asked: Window | None) -> None:
        windowed = [binding for binding in bindings if binding.call.redo and binding.job.window]
        if bool(windowed) != bool(asked):
            raise UsageError(
                "Give the range with --start and --end."
                if windowed
                else "There is no `window` here to take a range of. Leave out --start and --end."
            )
        for binding in windowed:
            self.observer.notice(Survey(binding).describe_range())

    def status(self, *names: str) -> list[JobStatus]:
        from tidebook.api.status import job_status

        with self.session() as session:
            return [job_status(binding) for binding in Work(session, names, self.call()).listed()]

    def batches(self, *names: str) -> list[BatchStatus]:
        """Where each date stands, for the batches among these names. With none, for all."""
        from tidebook.api.batches import batch_statuses

        with self.session() as session:
            return [status for node in Work(session, names, self.call()).batches for status in batch_statuses(node)]

    def open_batch(self, name: str, start: When, end: When | None = None) -> int:
        """Open one date, or a range of them, and return how many that was."""
        from tidebook.api.batches import open_dates

        with self.session() as session:
            return open_dates(self._batch(session, name), read_range(start, end, self._zone_of(name)))

    def abort_batch(self, name: str, start: When, end: When | None = None) -> int:
        from tidebook.api.batches import abort_dates

        with self.session() as session:
            return abort_dates(self._batch(session, name), read_range(start, end, self._zone_of(name)))

    def _batch(self, session: Session, name: str) -> BatchNode:
        if name not in self.config.batches:
            raise UsageError(f"There is no batch `{name}`.{suggest(name, self.config.batches)}")
        return BatchNode(session, name, self.call())

    def stop(self, run_id: int, *, force: bool = False) -> None:
        """Ask a run to stop, and return at once."""
        with self.session() as session:
            stop_run(session, run_id, force)

    def history(self, name: str | None = None, *, status: str | None = None, limit: int = 20) -> list[history.PastRun]:
        with self.session() as session:
            return history.past_runs(session, name, status, limit)

    def logs(self, run_id: int | None = None, attempt_id: int | None = None) -> Iterator[Line]:
        with self.session() as session:
            return history.log_lines(session, run_id, attempt_id)

    def findings(self, attempt_id: int) -> list[Finding]:
        """What one attempt at a check or a reconciliation found."""
        with self.session() as session:
            return session.ledger.findings.of_attempt(attempt_id)

    def params(self, job: str, *, group: str | None = None, date: When | None = None) -> dict[str, dict[str, Any]]:
        """Each parameter's value, the layer that it is from, and the layers that it hides."""
        with self.session() as session:
            self.config.job(job)
            return explain_all(Work(session, [job], self.call(date=date, group=group)).listed()[0])

    def verify(self, *names: str, repair: bool = False) -> list[Verification]:
        from tidebook.api.verify import verify

        return verify(self, names, repair)

    @contextmanager
    def query(self, sql: str, *, connection: str = "warehouse", ledger: bool = False) -> Iterator[Table]:
        """The result of a read-only query, as column names and a stream of rows."""
        from tidebook.api.query import query_connection, query_ledger

        with (
            self.session() as session,
            query_ledger(session, sql) if ledger else query_connection(session, self.call(), connection, sql) as table,
        ):
            yield table

    def prune(self, older_than: str, *, dry_run: bool = False) -> Pruned:
        """Remove this environment's history and logs that are older than an ISO 8601 duration."""
        from tidebook.api.prune import prune

        with self.session() as session:
            return prune(session, older_than, self._now, dry_run)

    def copy_ledger(self, url: str) -> int:
        """Copy the SQLite ledger to an empty PostgreSQL one, and return how many rows that was."""
        from tidebook.api.ledger import copy_ledger_to

        with self.session() as session:
            return copy_ledger_to(session, url)

    def rename(self, old: str, new: str) -> None:
        """Hand the history and rows of a job or batch that is gone from the project to its new name."""
        from tidebook.runner.rename import rename_batch, rename_job

        with self.session() as session:
            if new in self.config.batches:
                return rename_batch(session, old, new)
            return rename_job(Binding(session, self.config.job(new), self.call()), old)
