"""A unit's rows as a draft beside the table, so that they are worked out once, and before the lock is taken."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet

from tidebook.connectors.context import UnitContext
from tidebook.connectors.receipts import Tally
from tidebook.destinations.table.incoming import ROW
from tidebook.engines.columns import UNIT
from tidebook.engines.spark import types
from tidebook.engines.spark.table import Table, with_unit
from tidebook.engines.spark.tallies import checksum_sql, tally_of
from tidebook.engines.text import to_text
from tidebook.engines.values import conform, is_span
from tidebook.errors import Failure

ORDER = pa.field(ROW, pa.list_(pa.int64()))
"""Sorts rows as the source had them."""


class NeedsRunner(Exception):
    """Spark cannot do this load as the runner would. The message says why."""


class Incoming(NamedTuple):
    draft: str
    view: str
    """Has the columns, `_unit` and ROW."""
    columns: pa.Schema
    tally: Tally


def from_query(
    context: UnitContext, table: Table, query: str, columns: pa.Schema, rejected: Sequence[str] = ()
) -> Incoming:
    """The query has the columns and ROW. `rejected` are conditions that no row may meet."""
    listed = f"{types.select_as(columns, columns)}, {types.literal(context.unit.id)} as {UNIT}, {ROW}"
    return _measured(table, table.draft(f"select {listed} from ({query})"), columns, rejected)


def from_runner(context: UnitContext, table: Table, rows: pa.RecordBatchReader) -> Incoming:
    columns = pa.schema((column.name, types.stored(column.type)) for column in rows.schema)
    in_file = [(one.name, pa.string() if pa.types.is_null(one.type) else one.type) for one in with_unit(columns)]
    schema, local, done = pa.schema([*in_file, ORDER]), context.scratch() / "rows.parquet", 0
    with pyarrow.parquet.ParquetWriter(local, schema) as writer:
        for batch in rows:
            context.stop.check()
            arrays = [_as_stored(column, array) for column, array in zip(schema, batch.columns, strict=False)]
            order = pa.ListArray.from_arrays(pa.arange(0, len(batch) + 1), pa.arange(done, done := done + len(batch)))
            writer.write_batch(pa.record_batch([*arrays, pa.repeat(context.unit.id, len(batch)), order], schema=schema))
    draft = table.new_draft()
    with local.open("rb") as content:
        table.work.warehouse.store.commit(content, f"{draft}/rows.parquet", f"{draft}/.rows.tmp", context.stop.check)
    return _measured(table, draft, columns)


def _as_stored(column: pa.Field, array: pa.Array) -> pa.Array:
    spelt = column.type == pa.string() and not is_span(array.type) and not pa.types.is_null(array.type)
    return to_text(array) if spelt else conform(column.name, array, column.type)


def _measured(table: Table, draft: str, columns: pa.Schema, rejected: Sequence[str] = ()) -> Incoming:
    view = table.work.read(draft, with_unit(columns).append(ORDER))
    bad = " or ".join(rejected) or "false"
    ((rows, total, failing),) = table.work.rows(
        f"select count(*), {checksum_sql(columns)}, count_if({bad}) from {view}"
    )
    if failing:
        raise NeedsRunner("some rows are rejected")
    return Incoming(draft, view, columns, tally_of(rows, total))


def check_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(map(str.lower, names)).items():
        if count > 1:
            raise Failure(f"The query gives {count} columns the name `{name}`. Rename them with `as`.")
