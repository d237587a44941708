"""Doing one unit: claim it, perform the action, record how it went, and try again if that may help."""

import hashlib
import os
import random
import threading
import time
import traceback
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import TypeAlias, TypeVar

from tidebook.config.sql_files import with_sql_location
from tidebook.connectors.context import Item, StopSignal
from tidebook.errors import Conflict, Failure, Stopped, TidebookError, Transient
from tidebook.ledger.claims import Claim, ClaimRequest, Held
from tidebook.ledger.notes import unit_owner
from tidebook.ledger.runs import Status
from tidebook.ledger.units import Success
from tidebook.planning.parameters import SYSTEM
from tidebook.planning.plan import Planned, Reason
from tidebook.planning.units import Key, Unit
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.dask import execute
from tidebook.runner.explain import explain_params
from tidebook.runner.logs import LogFile, log_path
from tidebook.runner.results import UnitResult
from tidebook.runner.run import POLL_SECONDS, Run
from tidebook.runner.suggested_commands import rebuild_command
from tidebook.task import Deferred, Outcome, Task
from tidebook.templates import Scope
from tidebook.times import Instant
from tidebook.wording import counted

_LONGEST_WAIT = 600
_MOST_CONFLICTS = 5
_LONGEST_MESSAGE = 4000
_RESUMABLE = (Reason.EVERY_RUN, Reason.IN_GRACE, Reason.OPEN)
_IN_COLUMNS = ("job_config_name", "environment", "batch_id", "stage_id")

T = TypeVar("T")
Steps: TypeAlias = Generator[Deferred, None, T]
"""Work that breaks off while its commit is deferred. Any thread can take it up again."""
Doing: TypeAlias = Steps[UnitResult | Held | None]


@dataclass(frozen=True, kw_only=True)
class UnitExecutor:
    """Does the units of one job in one run."""

    run: Run
    bound: BoundJob
    step_id: int
    threads: int
    items: Mapping[Key, Item]
    planned_at: Instant
    resumed_from: Instant | None
    sync_ledger: Callable[[], None]
    """Brings the ledger up to date with the destination."""
    first: Unit | None
    _first_was_tried: threading.Event = field(default_factory=threading.Event)

    def do(self, planned: Planned) -> Doing:
        """Ends with None if another run has done the unit meanwhile."""
        job, observer = self.bound.job, self.run.runtime.observer
        attempts = job.retry.attempts or job.default_attempts
        failures = 0
        for tries in count(1):
            try:
                attempt = yield from self._attempt(planned)
            finally:
                if planned.unit == self.first:
                    self._first_was_tried.set()
            if attempt is None or isinstance(attempt, Held):
                return attempt
            result, error = attempt
            if isinstance(error, Conflict) and tries - failures <= _MOST_CONFLICTS:
                self.sync_ledger()
                continue
            failures += 1
            again = isinstance(error, Transient) and failures < attempts and not self.run.stopping
            observer.attempt_ended(result, final=not again)
            if not again:
                break
            wait = job.retry.wait.seconds
            self.run.pause(max(wait, min(wait * 2 ** min(failures - 1, 30), _LONGEST_WAIT)) * random.uniform(1, 1.2))
            if self.run.stopping:
                break
        return result

    def _attempt(self, planned: Planned) -> Steps[tuple[UnitResult, TidebookError | None] | Held | None]:
        runtime, ledger, unit = self.run.runtime, self.run.ledger, planned.unit
        item = self.items.get(unit.key) or self._gone(unit.key)
        scope = self.bound.unit_scope(unit, item.variables)
        ticket = self._ticket(planned)
        claim = ledger.claims.claim(ticket, self._parameters(scope, unit))
        if claim is None or isinstance(claim, Held):
            return claim
        began, error, outcome = time.monotonic(), None, Outcome()
        runtime.log.attempt_starts(self._cursor(unit), claim.number, claim.attempt_id)
        path = log_path(runtime.project, self.run.id, claim.attempt_id)
        with closing(LogFile(path, runtime.secrets, runtime.observer)) as log:
            try:
                outcome = yield from self._perform(self._task(ticket, claim, scope, item, log), claim, log)
                message = outcome.warning and runtime.secrets.mask(outcome.warning)
                done = (ticket.token, runtime.as_of, claim.began_at, ticket.basis, item.version)
                success = Success(*done, outcome.rows, outcome.checksum, outcome.watermark)
                ledger.claims.complete(claim, ticket, success, outcome.rejected, message)
                status = Status.WARNING if message else Status.SUCCESS
                rows = "" if outcome.rows is None else f", {counted(outcome.rows, 'row')}"
                log.info(f"{status}{rows}{f': {message}' if message else ''}")
            except TidebookError as caught:
                error, counts = caught, not isinstance(caught, Stopped | Conflict)
                status = Status.FAILED if counts else Status.ABORTED
                log.end_output()
                message = self._explain(error)
                log.error(f"{status} {message}")
                if counts and log.last_output:
                    message += f" Its last output: {log.last_output[:300]}"
                ledger.claims.release(claim, status, message, counts=counts)
        seconds = time.monotonic() - began
        return UnitResult(unit, status, claim.attempt_id, seconds, outcome.rows, outcome.rejected, message), error

    def _gone(self, key: Key) -> Item:
        """A unit that is asked for, though its file or row is no longer found."""
        if not self.bound.job.lists_files or "file" not in dict(key):
            return Item(key, {})
        from tidebook.sources.files.arrival import variables

        return Item(key, variables(dict(key)["file"]))

    def _perform(self, task: Task, claim: Claim, log: LogFile) -> Steps[Outcome]:
        run_stop = self.run.stop
        try:
            with task.cleanup, run_stop.calling(lambda: task.stop.set(run_stop.reason or Stopped())):
                if limit := task.job.timeout:
                    expired = Transient(f"The attempt timed out after {limit}. If it needs longer, raise `timeout`.")
                    timer = threading.Timer(min(limit.seconds, threading.TIMEOUT_MAX), task.stop.set, [expired])
                    task.cleanup.callback(timer.cancel)
                    timer.start()
                if task.job.lookup:
                    from tidebook.inputs.keys import lookups

                    task = replace(task, scope=task.scope.child(lookups(task)))
                outcome = execute(task)
                if outcome.deferred:
                    yield outcome.deferred
                    return outcome.deferred.result()
                return outcome
        except Exception as error:
            task.stop.check()  # a call that was broken off fails in a way of its own, which is not the cause
            if isinstance(error, TidebookError):
                raise
            log.error(traceback.format_exc())
            raise Failure(f"{type(error).__name__}: {error}") from error
        finally:
            if task.findings:
                self.run.ledger.findings.record(claim.attempt_id, task.findings, task.scope.secrets.mask)

    def _explain(self, error: TidebookError) -> str:
        """Code far below does not know the job, the folder or the environment that a command must name."""
        text = str(error).replace("tidebook run JOB --full", rebuild_command(self.bound))
        if isinstance(error, Failure):
            text = with_sql_location(text, self.bound.job)
        return self.run.runtime.secrets.mask(text)[:_LONGEST_MESSAGE]

    def _ticket(self, planned: Planned) -> ClaimRequest:
        bound = self.bound
        return ClaimRequest(
            run_id=self.run.id,
            step_id=self.step_id,
            environment=bound.runtime.environment,
            unit=planned.unit,
            reason=planned.reason,
            since=self.resumed_from if self.resumed_from and planned.reason in _RESUMABLE else self.planned_at,
            basis=str(bound.fingerprint.basis),
            token=os.urandom(12).hex(),
            module=bound.job.action,
            business_date=str(bound.business_date(planned.unit)),
            batch_id=bound.number("batch_id"),
            stage_id=bound.number("stage_id"),
            context=bound.context,
        )

    def _parameters(self, scope: Scope, unit: Unit) -> dict[str, object]:
        return {
            name: {"value": explained["value"], "from": explained["from"]}
            for name, explained in explain_params(self.bound, scope, unit.key, self._recorded).items()
        }

    @cached_property
    def _recorded(self) -> list[str]:
        """The parameters, without the system's own that are empty or that the attempt has a column for."""
        return [
            name
            for name, (won, *_) in self.bound.candidates.items()
            if won.layer != SYSTEM or (won.value.source and name not in _IN_COLUMNS)
        ]

    def _task(self, ticket: ClaimRequest, claim: Claim, scope: Scope, item: Item, log: LogFile) -> Task:
        runtime, ledger = self.run.runtime, self.run.ledger
        owner = unit_owner(runtime.environment, ticket.unit)
        key = hashlib.sha256(f"{owner}/{ticket.basis}/{claim.last_success}".encode()).hexdigest()[:32]
        scope = scope.child({"job_instance_id": claim.attempt_id, "idempotency_key": key})
        stop = StopSignal()
        return Task(
            **{**vars(runtime.connector_context(scope)), "log": log, "stop": stop},
            project=runtime.project,
            scratch_dir=runtime.project.scratch_dir,
            job=self.bound.job,
            unit=ticket.unit,
            token=ticket.token,
            idempotency_key=key,
            as_of=runtime.as_of,
            began_at=claim.began_at,
            basis=ticket.basis,
            version=item.version,
            repair=self.bound.options.repair,
            rebuild=self.bound.full,
            shares_session=self.bound.options.session,
            compute=self.bound.compute,
            threads=self.bound.chosen_threads,
            # With one thread or a `pause`, the user wants each unit ended before the next begins.
            crew=self.step_id if self.threads > 1 and not self.bound.job.pause.seconds else None,
            progress=ledger.notes(owner),
            confirm=lambda: ledger.claims.confirm(claim),
            follow_first=partial(self._follow_first, ticket.unit, stop),
            post_notices=partial(ledger.notices.set_for_columns, runtime.environment, ticket.unit.job),
            cleanup=ExitStack(),
        )

    def _follow_first(self, unit: Unit, stop: StopSignal) -> None:
        while unit != self.first and not self._first_was_tried.wait(POLL_SECONDS):
            stop.check()

    def _cursor(self, unit: Unit) -> str:
        group = self.bound.text("job_group") or unit.job
        return f"task.{group}.step.{unit.job}.cur.{cursor_value(self.bound, unit)}"


def cursor_value(bound: BoundJob, unit: Unit) -> str:
    start = unit.window.describe(bound.zone).partition(" ")[0]
    values = (" ".join(value.splitlines()) for _, value in unit.key)
    return ",".join(filter(None, (start, *values))) or str(bound.business_date(unit))[:10]
