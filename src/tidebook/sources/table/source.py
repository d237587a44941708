"""A table or a query as the source of a load."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import partial
from zoneinfo import ZoneInfo

import pyarrow as pa

from tidebook.config.tables import TableName, TableSource
from tidebook.context import UnitContext
from tidebook.engines.address import address_of
from tidebook.engines.columns import BIT, JSONB, find, native_type
from tidebook.engines.filters import in_window
from tidebook.engines.opening import open_reader
from tidebook.engines.session import Literal, Session
from tidebook.engines.user_sql import exact_times
from tidebook.errors import Failure, suggest
from tidebook.planning.units import ALWAYS, Window
from tidebook.receipts import DestinationState
from tidebook.rows.batches import Origin, typed_batch, with_jsonb
from tidebook.rows.chunks import columns_rounded_to_double
from tidebook.rows.types import arrow_type, is_bytes, is_exact, is_text
from tidebook.sources.source import Source
from tidebook.sources.table.nulls import nulling
from tidebook.sources.table.times_as_text import HAVE_INVALID_TIMES, extract_as_text
from tidebook.sources.table.watermark import Progress, first_count, tail_of
from tidebook.sql.statements import only_query


class TableReader(Source[TableSource]):
    def read(self, context: UnitContext, seen: DestinationState) -> Iterator[pa.RecordBatch]:
        config, progress = self.config, Progress(context, seen, self.config)
        place = config.table.render(context.scope) if config.table else f"the query of {context.unit.job}"
        # The project's first load may be a query that needs no table, on the database that it writes.
        is_own = config.connection in ("warehouse", context.load.to and context.load.to.connection)
        zone = context.sql_zone if is_model(context) else ZoneInfo("UTC")
        with open_reader(context, config.connection, create=is_own) as session, session.in_zone(zone):
            rows, count = _extract(session, context, seen, config), 0
            jsonb = {column.name for column in rows.schema if native_type(column) == JSONB}
            for batch in rows:
                if config.watermark:
                    progress.see(batch.column(column_of(rows.schema, "watermark", config.watermark).name))
                yield with_jsonb(typed_batch(batch, Origin(place, count + 1, "row")), jsonb)
                count += len(batch)
            if not count:  # The columns are known even so.
                yield with_jsonb(pa.RecordBatch.from_pylist([], rows.schema), jsonb)
        self.watermark = progress.watermark()


def _extract(
    session: Session, context: UnitContext, seen: DestinationState, config: TableSource
) -> pa.RecordBatchReader:
    query, known = unit_query(session, context, seen, config)
    texts = {name.lower() for name, kind in context.load.columns.items() if kind.name == "text"}
    texts, doubles = (
        names - {(config.watermark or "").lower()} for names in (texts, columns_rounded_to_double(context.load))
    )
    if not (texts or doubles) or session.dialect not in HAVE_INVALID_TIMES:
        return session.extract(query, known)
    columns = source_columns(session, f"({query}\n) q", known)
    if session.dialect == "postgres":
        # A `numeric` can hold what no decimal can, but these two types can: NaN, infinity and any number of digits.
        wanted = dict.fromkeys(texts, "text") | dict.fromkeys(doubles, "float8")
        numerics = (one.name for one in columns if pa.types.is_decimal(one.type) and one.name.lower() in wanted)
        casts = {name: f"{session.quote(name)}::{wanted[name.lower()]}" for name in numerics}
        query = session.replacing(query, columns, casts)
    return extract_as_text(session, query, columns, texts)


def is_model(context: UnitContext) -> bool:
    """Whether the load reads the database that it writes."""
    source, destination = context.load.table_source, context.load.table_destination
    if not source or not destination:
        return False
    return address_of(context, source.connection).url == address_of(context, destination.connection).url


def _relation(session: Session, context: UnitContext, config: TableSource) -> tuple[str, str, pa.Schema | None]:
    """The query for all the source's rows, the same as it stands after `from`, and its columns if it is a table."""
    if config.table:
        name = session.locate(TableName.parse(config.table.render(context.scope)))
        if (known := session.columns(name)) is None:
            raise Failure(f"{session.label} has no table `{name}`. If another job loads it, run that job first.")
        source = session.table_sql(name)
        return f"select * from {source}", source, known
    assert config.sql
    marked = config.sql.render_marked(context.scope, session.dialect, context.sql_zone)
    query = exact_times(session, only_query(marked, session.dialect))
    return query, f"({query}\n) q", session.zoned_columns(query) if session.zone else None


def count_rows(session: Session, context: UnitContext, config: TableSource, values: Mapping[str, Literal]) -> int:
    """How many of the source's rows have these values."""
    _, source, known = _relation(session, context, config)
    columns = source_columns(session, source, known)
    names = (session.quote(column_of(columns, "key", name).name) for name in values)
    alike = (f"{name} = {session.literal(value)}" for name, value in zip(names, values.values(), strict=True))
    return _count(session, source, " and ".join(alike))


def _count(session: Session, source: str, condition: str) -> int:
    return int(session.read(f"select count(*) as n from {source} where {condition}").read_all()[0][0].as_py())


def unit_query(
    session: Session, context: UnitContext, seen: DestinationState, config: TableSource
) -> tuple[str, pa.Schema | None]:
    """The query for the unit's rows, and the table's columns if it reads a table."""
    query, source, known = _relation(session, context, config)
    if config.nulls:
        known = source_columns(session, source, known)
        # No window holds an invalid time, and left as it is the column keeps the use of its index.
        dated = find(known, config.time_column or "") if context.unit.window != ALWAYS else None
        is_exempt = dated is not None and pa.types.is_temporal(dated.type) and not session.times_are_text
        columns = (column for column in known if not (is_exempt and column == dated))
        query = session.replacing(query, known, nulling(session, columns, config.nulls))
        source = f"({query}\n) q"
    conditions = list(_conditions(session, context, seen, config, source, known))
    query = f"select * from {source} where {' and '.join(conditions)}" if conditions else query
    declared = {name.lower(): arrow_type(kind) for name, kind in context.load.columns.items()}
    loaded = {column.name.lower(): column.type for column in seen.schema or ()}
    query, known = session.with_true_types(query, known, loaded | declared)
    _tell_of_bytes(context, known, declared)
    return query, known


def _tell_of_bytes(context: UnitContext, columns: pa.Schema | None, declared: Collection[str]) -> None:
    """Post a notice for each column of bits that stays bytes only because it was first loaded so."""
    notices = {
        f"{column.name.lower()} as bytes": (
            f"Column `{column.name}` was first loaded as bytes, and stays so. To get a boolean or an integer from its "
            f"bits, run with --full. To keep it as it is, set `columns: {{{column.name}: bytes}}`."
            if is_bytes(column.type) and column.name.lower() not in declared
            else None
        )
        for column in columns or ()
        if native_type(column) == BIT
    }
    if notices:
        context.resources.get(
            ("told", context.unit.job, frozenset(notices.items())), partial(context.post_notices, notices)
        )


def column_of(columns: pa.Schema, setting: str, name: str) -> pa.Field:
    if (column := find(columns, name)) is None:
        raise Failure(f"`{setting}` names `{name}`, which the source lacks.{suggest(name, columns.names)}")
    return column


def _conditions(
    session: Session,
    context: UnitContext,
    seen: DestinationState,
    config: TableSource,
    source: str,
    known: pa.Schema | None,
) -> Iterator[str]:
    if not config.time_column and not config.watermark:
        return
    columns = source_columns(session, source, known)
    if config.time_column and context.unit.window != ALWAYS:
        column = column_of(columns, "time_column", config.time_column)
        yield dated_within(session, source, column, context.unit.window, context.zone)
    if config.watermark:
        column = column_of(columns, "watermark", config.watermark)
        if tail := tail_of(context, seen):
            column, _ = _typed(session, source, column)
            if not _has_late_rows(session, source, column, first_count(context, seen)):
                yield tail.condition(session, pa.schema([column]))


def _has_late_rows(session: Session, source: str, column: pa.Field, counted: tuple[Decimal, int] | None) -> bool:
    """Whether the rows up to the first watermark are others than were read. Then all are read again."""
    if counted is None or not (is_exact(column.type) or pa.types.is_floating(column.type)):
        return False
    value, rows = counted
    return _count(session, source, f"{session.quote(column.name)} <= {session.literal(value)}") != rows


def source_columns(session: Session, source: str, known: pa.Schema | None) -> pa.Schema:
    """Those of a table, whose types are `known`, or of a subquery."""
    query = f"select * from {source} where 1 = 0"
    return session.read(query, known or session.zoned_columns(query)).read_all().schema


def dated_within(session: Session, source: str, column: pa.Field, window: Window, local: tzinfo) -> str:
    """A condition that a column's time lies in a window. `local` is the zone of values that carry none."""
    column, sample = _typed(session, source, column)
    if isinstance(sample, str):
        _check_is_time(sample)
    return "1 = 0" if pa.types.is_null(column.type) else in_window(session, column, window, local)


def _typed(session: Session, source: str, column: pa.Field) -> tuple[pa.Field, object]:
    """Where the declared type says too little, a value has to tell."""
    if not session.times_are_text and not is_text(column.type) and not pa.types.is_null(column.type):
        return column, None
    values = session.first_value(source, session.quote(column.name)).read_all().column(0)
    return (
        (column.with_type(values.type), values[0].as_py())
        if values.null_count < len(values)
        else (column.with_type(pa.null()), None)
    )


def _check_is_time(text: str) -> None:
    try:
        datetime.fromisoformat(text if text[4:5] == "-" else "")
    except ValueError:
        raise Failure(
            "`time_column` holds text that is not an ISO 8601 time. Cast it to a time in a query under `sql`."
        ) from None
