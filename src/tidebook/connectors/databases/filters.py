"""Conditions on a date or time column that mean the same whatever the zones of server, session and machine."""

from datetime import UTC, datetime, timedelta, tzinfo

import pyarrow as pa

from tidebook.connectors.databases.session import Session
from tidebook.connectors.rows.types import is_text
from tidebook.errors import Failure
from tidebook.planning.units import Window
from tidebook.times import SECOND, Instant, to_datetime


def in_window(database: Session, column: pa.Field, window: Window, zone: tzinfo) -> str:
    """`zone` is that of the column's values: UTC if they carry their own."""
    start, end = (_wall_clock(edge, zone) for edge in window)
    return f"{compare_time(database, column, '>=', start)} and {compare_time(database, column, '<', end)}"


def compare_time(database: Session, column: pa.Field, operator: str, moment: datetime) -> str:
    """`operator` is `>=` or `<`. `moment` is in UTC, and a date or a time with no zone is taken to be too."""
    name, kind = database.quote(column.name), column.type
    if is_text(kind) or (database.times_are_text and (pa.types.is_timestamp(kind) or pa.types.is_date(kind))):
        return database.text_time(name, operator, moment)
    if pa.types.is_timestamp(kind):
        return f"{name} {operator} {database.literal(moment if kind.tz else moment.replace(tzinfo=None))}"
    if pa.types.is_date(kind):
        next_midnight = (moment - timedelta.resolution).date() + timedelta(days=1)
        return f"{name} {operator} {database.literal(next_midnight)}"
    raise Failure(f"Column `{column.name}` is {kind}, not a date or time. Cast it to one in a query under `sql`.")


def _wall_clock(instant: Instant, zone: tzinfo) -> datetime:
    """When clocks go back, the repeated hour counts as its first pass, so that no row is in two windows."""
    if not (moment := to_datetime(instant, zone)).fold:
        return moment.replace(tzinfo=UTC)
    while moment.fold:
        instant -= instant % (60 * SECOND) or 60 * SECOND
        moment = to_datetime(instant, zone)
    return moment.replace(tzinfo=UTC) + timedelta(minutes=1)
