"""One call of a component: its inputs checked and named, and its procedure run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tidebook.components.component import Component
from tidebook.components.engine import Engine, LiveEngine
from tidebook.components.interpreter import Interpreter
from tidebook.components.tables import Tables, bigquery_type
from tidebook.components.values import Deferred, Origin, TrackedString
from tidebook.components.variables import Variable
from tidebook.config.component_metadata import DRY_RUN, Input
from tidebook.config.components import WORK_PREFIX, metadata_of, output_name
from tidebook.config.job import Job
from tidebook.config.tables import TableName
from tidebook.context import ConnectorContext
from tidebook.engines.columns import find
from tidebook.errors import Failure, TidebookError, suggest
from tidebook.planning.units import Unit
from tidebook.templates import Secrets, Sql, Text, render_json

_DATA_TYPES = {
    "string": ("STRING",),
    "geography": ("STRING", "BYTES"),
    "number": ("INT64", "FLOAT64", "NUMERIC"),
    "boolean": ("BOOL",),
    "date": ("DATE",),
    "datetime": ("DATETIME", "TIMESTAMP"),
    "timestamp": ("DATETIME", "TIMESTAMP"),
    "time": ("TIME",),
}


@dataclass(frozen=True, kw_only=True)
class ComponentCall:
    component: Component
    given: Mapping[str, Any]
    """Inputs, `cartoEnvVars` and placeholders, by name."""
    outputs: Mapping[str, TableName]
    secrets: Secrets
    single_names: bool = False
    dry: bool = False
    late: Mapping[str, Any] = field(default_factory=dict)
    """The inputs that an exported procedure is given when it is called."""

    @contextmanager
    def results(self, engine: LiveEngine, check: Callable[[], None]) -> Iterator[dict[str, TableName]]:
        """Run it, and give each output as a temporary table, which lasts as long as the body."""
        tables = Tables(engine)
        try:
            self.interpret(engine, tables, lambda arguments: Interpreter(engine, tables, arguments, check))
            tables.check_nothing_is_lost()
            yield {name: tables.output(name) for name in self.outputs}
        finally:
            for drop in tables.drops():
                with suppress(TidebookError):
                    engine.database.execute(drop)

    def interpret(self, engine: Engine, tables: Tables, start: Callable[[dict[str, Variable]], Interpreter]) -> None:
        metadata = self.component.metadata
        settings = self._settings()
        arguments = {DRY_RUN: Variable(self.dry, "BOOL")}
        for one in metadata.inputs:
            value = settings[one.name]
            if one.type == "Table" and value is not None:
                value = TrackedString.of(self._name_input(one, TableName.parse(value), settings, engine, tables))
            elif isinstance(value, str):
                is_code = one.type == "StringSql" or (one.options and one.name not in self.late)
                origin = Origin.COLUMN if one.type == "Column" else Origin.SQL if is_code else Origin.VALUE
                value = TrackedString.of(value, origin, one.name)
            arguments[one.name.lower()] = self.component.variable(one, value)
        for name, table in self.outputs.items():
            alias = tables.name_output(name, table, single=self.single_names)
            arguments[name.lower()] = Variable(TrackedString.of(alias), "STRING")
        texts = {
            name: str(Input(name, "String").read(self.given[name]))
            for name in (*metadata.env_vars, *metadata.placeholders)
            if self.given.get(name) is not None
        }
        for name in metadata.env_vars:
            value = TrackedString.of(texts[name], Origin.VALUE, name) if name in texts else None
            arguments[name.lower()] = Variable(value, "STRING")
        start(arguments).call(self.component.procedure(arguments, texts, self.secrets))

    def _settings(self) -> dict[str, Any]:
        given = self.component.metadata.with_defaults(self.given)
        settings: dict[str, Any] = {}
        for one in self.component.metadata.inputs:
            if given[one.name] == "" and one.type not in ("String", "StringSql"):
                given[one.name] = None
            if given[one.name] is None and one.is_required(given):
                raise Failure(f"Input `{one.name}` needs a value.")
            late: Deferred | str | None = self.late.get(one.name)
            settings[one.name] = late or one.read(given[one.name])
        return settings

    def _name_input(
        self, one: Input, table: TableName, settings: Mapping[str, Any], engine: Engine, tables: Tables
    ) -> str:
        if str(table).lower() in (str(output).lower() for output in self.outputs.values()):
            raise Failure(f"{table} is both input `{one.name}` and an output. Give the output another name.")
        if isinstance(engine, LiveEngine):
            columns = engine.find(table)[1]
            for child in self.component.metadata.inputs:
                if child.type == "Column" and child.parent == one.name and (names := settings[child.name]) is not None:
                    for name in names.split(",") if child.multiple else [names]:
                        _check_column(child, name, table, columns)
        return tables.name_input(table, single=self.single_names and table.name.startswith(WORK_PREFIX))


def _check_column(one: Input, name: str, table: TableName, columns: pa.Schema) -> None:
    if (column := find(columns, name)) is None or "," in name:
        reason = f"{table} has no such column.{suggest(name, columns.names)}" if column is None else "it has a comma."
        raise Failure(f"Input `{one.name}` cannot be `{name}`: {reason}")
    if pa.types.is_null(column.type) or not one.data_types or not _DATA_TYPES.keys() >= {*one.data_types}:
        return
    if not any(bigquery_type(column.type) in _DATA_TYPES[wanted] for wanted in one.data_types):
        raise Failure(
            f"Input `{one.name}` takes a column of type {' or '.join(one.data_types)}, "
            f"and `{name}` is {bigquery_type(column.type)}."
        )


def build_call(
    context: ConnectorContext, job: Job, unit: Unit, *, single_names: bool = False, dry: bool = False
) -> ComponentCall:
    metadata = metadata_of(job)
    component = context.resources.get(("component", metadata.folder), lambda: Component.read(metadata))
    code = {one.name for one in metadata.inputs if one.type == "StringSql"}
    given: dict[str, Any] = {
        # A parameter is a value even inside an input that is code.
        name: Sql(value.source).render(context.scope, "bigquery")
        if name in code and isinstance(value, Text)
        else render_json(value, context.scope)
        for name, value in job.with_.items()
    }
    outputs = {name: TableName.parse(output_name(job, name, unit.id, context.scope)) for name in metadata.outputs}
    return ComponentCall(
        component=component,
        given=given,
        outputs=outputs,
        secrets=context.scope.secrets,
        single_names=single_names,
        dry=dry,
    )
