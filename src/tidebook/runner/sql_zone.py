"""The zone in which a job's SQL runs. It does not change unasked, or one table would hold days of two kinds."""

from collections.abc import Mapping
from zoneinfo import ZoneInfo

from tidebook.planning.fingerprint import Basis
from tidebook.planning.history import History
from tidebook.planning.units import Key
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.suggested_commands import rebuild_command
from tidebook.templates import Sql


def sql_zone(bound: BoundJob, histories: Mapping[Key, History]) -> ZoneInfo:
    """`sql_timezone`, or else the job's own zone, unless all of its finished units were built in another."""
    if bound.job.sql_timezone:
        return bound.job.sql_timezone
    own = bound.runtime.project.zone_of(bound.job)
    ends = {span.basis: span.window.end for history in histories.values() for span in history.spans}
    built = [Basis.parse(basis).zone for basis in sorted(ends, key=ends.__getitem__)]
    return own if not built or own.key in built else ZoneInfo(built[-1])


def zone_notices(bound: BoundJob, histories: Mapping[Key, History]) -> list[str]:
    """Asks for `sql_timezone` where a job is kept from its own zone, and that could change its results."""
    kept, own = sql_zone(bound, histories), bound.runtime.project.zone_of(bound.job)
    if bound.job.sql_timezone or kept.key == own.key or not _depends_on_zone(bound):
        return []
    return [
        f"Its SQL runs in {kept}, as its finished units did, and not in {own}. To keep that, set "
        f"`sql_timezone: {kept}` on the job. To count days in {own}, set `sql_timezone: {own}`"
        + (f" and build its rows again: {rebuild_command(bound)}" if bound.job.keeps_receipts else ".")
    ]


def _depends_on_zone(bound: BoundJob) -> bool:
    job = bound.job
    if job.sql or job.component or job.check or job.reconcile or job.derive or job.rules:
        return True
    if not (query := job.table_source) or not query.sql:
        return False
    known = bound.runtime.project.connections_in(bound.runtime.environment)
    source, target = known.get(query.connection), known.get((job.to and job.to.connection) or "")
    is_model = bool(source and target and source.url == target.url)
    return is_model or _names_a_wall_clock(query.sql)


def _names_a_wall_clock(query: Sql) -> bool:
    """Such a time has no offset, so the zone decides which instant it is."""
    return any("business_date" in slot.source or ".date" in slot.source for slot in query.slots)
