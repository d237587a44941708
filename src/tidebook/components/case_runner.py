"""Running a component's test cases. Every table is temporary, so nothing stays in the database."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import SqlglotError

from tidebook.components.call import ComponentCall
from tidebook.components.component import Component
from tidebook.components.dialects import DUCKDB, Dialect
from tidebook.components.engine import LiveEngine
from tidebook.components.fixtures import Case, read_table
from tidebook.components.translate import rewrite, write
from tidebook.config.components import WORK_PREFIX
from tidebook.config.tables import TableName
from tidebook.engines.database import Database
from tidebook.errors import Failure
from tidebook.rows.types import type_name
from tidebook.templates import Secrets


class CaseRunner:
    """Runs the test cases of one component on one database."""

    def __init__(self, database: Database, dialect: Dialect, component: Component, secrets: Secrets) -> None:
        self._engine = LiveEngine(database, dialect, lambda _: None, self._locate)
        self._component, self._secrets = component, secrets

    def outputs(self, case: Case, *, single_names: bool) -> dict[str, pa.Table]:
        """Run a case, and return its output tables. Raises Failure if a dry run gives other columns, or any rows."""
        with ExitStack() as tables:
            for name, path in case.tables.items():
                tables.enter_context(self._input_table(name, path))
            dry, full = (self._call(case, single_names, dry) for dry in (True, False))
        for name in full:
            if (dry_columns := _describe_columns(dry[name])) != (given := _describe_columns(full[name])):
                raise Failure(f"`{name}` has the columns ({dry_columns}) in a dry run, and ({given}) in a full run.")
            if dry[name].num_rows:
                raise Failure(f"`{name}` has rows in a dry run. It must be empty.")
        return full

    def _call(self, case: Case, single_names: bool, dry: bool) -> dict[str, pa.Table]:
        metadata, database = self._component.metadata, self._engine.database
        tables = {spec.name for spec in metadata.inputs if spec.type == "Table"}
        given = {
            name: self._locate(TableName("", str(value))).name if name in tables and value else value
            for name, value in case.given.items()
        }
        call = ComponentCall(
            component=self._component,
            given=given,
            outputs={name: TableName("", f"result_{name}") for name in metadata.outputs},
            secrets=self._secrets,
            single_names=single_names,
            dry=dry,
        )
        with call.results(self._engine, database.stop.check) as results:
            return {
                name: database.read(f"select * from {database.table_sql(table)}").read_all()
                for name, table in results.items()
            }

    def _locate(self, table: TableName) -> TableName:
        name = re.sub(r"\W", "_", table.name.lower().removeprefix(WORK_PREFIX))
        return TableName(self._engine.dialect.temporary_schema, WORK_PREFIX + name)

    @contextmanager
    def _input_table(self, name: str, path: Path) -> Iterator[None]:
        """Create a temporary table from an .ndjson file, and drop it when the block ends."""
        (kinds, rows), table = read_table(path), self._locate(TableName("", name))
        database, dialect = self._engine.database, self._engine.dialect
        if dialect is not DUCKDB:  # PostGIS may not be there.
            kinds = {column: kind.replace("GEOGRAPHY", "STRING") for column, kind in kinds.items()}
        try:
            types = [write(rewrite(exp.DataType.build(kind, "bigquery"), dialect), dialect) for kind in kinds.values()]
        except (SqlglotError, ValueError):
            raise Failure(f"{path.stem}.schema has a type that BigQuery lacks: {', '.join(kinds.values())}.") from None
        columns = ", ".join(f"{database.quote(column)} {kind}" for column, kind in zip(kinds, types, strict=True))
        database.execute(f"create temporary table {database.quote(table.name)} ({columns})")
        try:
            cells = ([self._literal(row.get(column), kind) for column, kind in kinds.items()] for row in rows)
            if values := ", ".join(f"({', '.join(row)})" for row in cells):
                database.execute(f"insert into {database.table_sql(table)} values {values}")
            yield
        finally:
            database.drop(table)

    def _literal(self, value: Any, kind: str) -> str:
        if isinstance(value, list) and kind.startswith("ARRAY"):
            return exp.cast(exp.convert(value), kind, dialect="bigquery").sql(self._engine.dialect.name)
        return self._engine.database.literal(value if value is None or isinstance(value, str) else json.dumps(value))


def _describe_columns(table: pa.Table) -> str:
    # PostgreSQL's numeric with no precision is read with that of its values.
    kinds = ("decimal" if pa.types.is_decimal(kind) else type_name(kind) for kind in table.schema.types)
    return ", ".join(f"{name.lower()} {kind}" for name, kind in zip(table.column_names, kinds, strict=True))
