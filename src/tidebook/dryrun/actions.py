"""What each action does in a dry run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from tidebook.actions.sql import render_statements
from tidebook.components.call import build_call
from tidebook.components.dialects import dialect_for
from tidebook.components.engine import LiveEngine
from tidebook.config.checks import Check
from tidebook.config.files import FileDestination
from tidebook.config.http import HttpDestination
from tidebook.config.tables import TableDestination, TableName, TableSource
from tidebook.dryrun.report import DryJob, Unknown
from tidebook.dryrun.scratch import Shadow, Shadows
from tidebook.dryrun.sources import load_columns, query_columns, requests_of
from tidebook.engines.address import address_of
from tidebook.engines.columns import INSTANT, UNIT_COLUMN, VALID_FROM, VALID_TO, content
from tidebook.engines.spark.choice import spark_of
from tidebook.errors import Failure
from tidebook.sources.table.source import column_of
from tidebook.sql.references import scan_tables_written
from tidebook.task import Task

_TEMPORARY = re.compile(r"create (?:or replace )?temp(?:orary)? (table|view)\b")
_MISSING = re.compile(
    r"(table|relation|schema|function|database)\b[^\n]* does not exist|no such table|No files found", re.I
)


class Rehearsal:
    """Of one job. Its first unit's commands are shown, and the outputs of all."""

    def __init__(self, shadows: Shadows, shown: DryJob, single_names: bool) -> None:
        self._shadows, self._shown, self._single_names = shadows, shown, single_names
        self._first_commands: list[str] | None = None
        self._loaded: pa.Schema | None = None

    def do(self, task: Task) -> None:
        job, shown = task.job, self._shown
        try:
            if job.sql:
                self._sql(task)
            elif job.component:
                self._component(task)
            elif job.from_:
                self._load(task)
            elif job.check:
                self._check(task, job.check)
            elif job.reconcile:
                shown.unknown.append("A reconciliation compares rows, so it was not tried.")
            else:
                shown.commands += [command.render(task.scope).shown for command in job.shell] or [str(job.python)]
                raise Unknown("It was not run, so what it makes is unknown.")
        finally:
            self._first_commands = self._first_commands or shown.commands
            shown.commands = list(self._first_commands)

    @contextmanager
    def _writing(self, shadow: Shadow | None, tables: list[TableName]) -> Iterator[None]:
        """If the body goes wrong, the tables are unknown from here on, so that one mistake is reported once."""
        unseen_jobs = self._shadows.unseen_jobs
        try:
            yield
        except (Unknown, Failure) as error:
            if isinstance(error, Unknown):
                self._shown.unknown.append(str(error))
            elif unseen_jobs and _MISSING.search(str(error)):
                makers = " or ".join(f"`{name}`" for name in dict.fromkeys(unseen_jobs))
                self._shown.unknown.append(
                    f"{str(error).splitlines()[0]} It is unknown whether {makers} would make it."
                )
            else:
                self._shown.errors.append(re.sub(r"\n+LINE .*", "", str(error), flags=re.DOTALL))
            for table in tables:
                self._shown.output(str(table), None)
            if shadow:
                shadow.unknown.update(table.name.lower() for table in tables)
        else:
            for table in tables:
                if shadow and (columns := shadow.columns(table)) is not None:
                    self._shown.output(str(table), columns)

    def _sql(self, task: Task) -> None:
        shadow, temporary = self._shadows.of(task, task.job.connection), list[tuple[str, TableName]]()
        dialect = _dialect(task, task.job.connection)
        for statement in render_statements(task.job, task.scope, dialect):
            self._shown.commands.append(statement.sql)
            code = re.sub(r"--[^\n]*|/\*.*?\*/|'[^']*'", " ", statement.sql, flags=re.DOTALL)
            written = [TableName.of(name) for name in scan_tables_written(statement.sql, dialect)]
            defines = statement.words[0] in ("create", "alter", "select")
            before = len(self._shown.unknown)
            with self._writing(shadow, written if defines else []):
                if not shadow:
                    raise Unknown("Only statements for DuckDB and PostgreSQL are checked.")
                shadow.check_known(code)
                shadow.run(statement)
                if match := _TEMPORARY.match(" ".join(statement.words)):
                    temporary += [(match[1], table) for table in written[:1]]
                for table in () if defines or statement.words[0] == "drop" else written:
                    self._shown.output(str(table), shadow.columns(table))
            if len(self._shown.unknown) > before and not written:
                self._shadows.unseen_jobs.append(task.job.name)
        if shadow and not self._single_names:  # They would go with the job's session.
            for kind, table in reversed(temporary):
                shadow.drop_temporary(kind, table)

    def _component(self, task: Task) -> None:
        call = build_call(task, task.job, task.unit, single_names=self._single_names, dry=True)
        dialect = dialect_for(_dialect(task, task.job.connection), task.job.connection)
        shadow = self._shadows.of(task, task.job.connection)
        with self._writing(shadow, list(call.outputs.values())):
            if not shadow:
                raise Unknown("Only components on DuckDB and PostgreSQL are tried.")
            inputs = (call.given.get(one.name) for one in call.component.metadata.inputs if one.type == "Table")
            shadow.check_known(" ".join(map(str, inputs)))
            engine = LiveEngine(shadow.database, dialect, self._shown.commands.append, shadow.locate)
            with call.results(engine, task.stop.check) as results:
                for name, result in results.items():
                    shadow.replace(call.outputs[name], result)

    def _load(self, task: Task) -> None:
        to, shown = task.job.to, self._shown
        if isinstance(to, TableDestination):
            return self._load_table(task, to)
        name = to.files.source if isinstance(to, FileDestination) else "the rows that are sent"
        shown.output(name, None)
        with self._writing(None, []):
            shown.output(name, self._columns(task))
        if isinstance(to, HttpDestination):
            shown.commands += requests_of(task, to)
        return self._shadows.unseen_jobs.append(task.job.name)

    def _load_table(self, task: Task, to: TableDestination) -> None:
        shadow, table = self._shadows.of(task, to.connection), TableName.parse(to.table.render(task.scope))
        with self._writing(shadow, [table]):
            try:
                columns = self._columns(task)
            except Unknown as reason:
                if not shadow or (existing := shadow.columns(table)) is None:
                    raise
                self._shown.unknown.append(f"{reason} The columns are those that the table has now.")
                columns = content(existing)
            for name in to.key:
                column_of(columns, "key", name)
            if to.newest:
                column_of(columns, "newest", to.newest)
            self._shown.output(str(table), columns)
            if shadow:
                history = [(VALID_FROM, INSTANT), (VALID_TO, INSTANT)] if to.write_mode == "history" else []
                shadow.load(table, pa.schema([*content(columns), UNIT_COLUMN, *history]))
                shadow.unknown.add(f"{table.name.lower()}_rejects")
            else:
                self._shadows.unseen_jobs.append(task.job.name)

    def _columns(self, task: Task) -> pa.Schema:
        """One sample serves all of a job's keys, except from a database, where asking costs nothing."""
        if self._loaded is None or isinstance(task.job.from_, TableSource):
            if self._first_commands is not None and not isinstance(task.job.from_, TableSource):
                raise Unknown("Only the first key's source was sampled.")
            self._loaded = load_columns(task, self._shadows, self._shown)
        return self._loaded

    def _check(self, task: Task, check: Check) -> None:
        source = TableSource(table=check.table, sql=check.sql, connection=check.connection)
        rules = [rule.render(task.scope, _dialect(task, check.connection)) for rule in check.rules.values()]
        select = ", ".join(["*", *(f"({rule}\n) as _rule_{n}" for n, rule in enumerate(rules))])
        with self._writing(None, []):
            columns = query_columns(task, source, self._shadows, self._shown, select)
            for name in check.key:
                column_of(columns, "key", name)


def _dialect(task: Task, connection: str) -> str:
    if spark := spark_of(task, connection):
        return spark.dialect
    return address_of(task, connection).kind.replace("postgresql", "postgres")
