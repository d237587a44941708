"""The audit tables: views that any SQL client can read. They are documented, and the tables under them are not."""

import hashlib
from collections.abc import Iterable, Iterator

from tidebook.ledger.database import Database, Repository, writes
from tidebook.ledger.notes import Notes
from tidebook.planning.units import ALWAYS

_ATTEMPTS = "attempts a JOIN series s ON s.id = a.series_id"
_FINDINGS = f"{_ATTEMPTS} JOIN findings f ON f.attempt_id = a.id"
_DETAILS = f"{_FINDINGS} JOIN finding_details d ON d.finding_id = f.id"
_STAGES = "batches b JOIN stages t ON t.batch_id = b.id"
_PARAMETERS_IN_COLUMNS = {
    "job_config_name": "s.job",
    "environment": "s.environment",
    "job_instance_id": "a.id",
    "business_date": "a.business_date",
    "batch_id": "a.batch_id",
    "stage_id": "a.stage_id",
}


class Views(Repository):
    """Keeps the audit views up to date. Each name in the project's `context` is a column of them."""

    def install(self, context: Iterable[str]) -> None:
        """Create or replace the views whose definitions have changed."""
        if outdated := self._find_outdated(context):
            self._replace(outdated)

    def install_temporary(self, context: Iterable[str]) -> None:
        """Give only this connection the current views, without changing the ledger."""
        for name, query in self._find_outdated(context).items():
            self.db.rows(f"CREATE TEMPORARY VIEW {name} AS {query}")

    def _find_outdated(self, context: Iterable[str]) -> dict[str, str]:
        installed = Notes(self.db, "views").all()
        wanted = _definitions(self.db, list(context))
        return {name: query for name, query in wanted if installed.get(name) != _hash(query)}

    @writes
    def _replace(self, views: dict[str, str]) -> None:
        for name, query in views.items():
            self.db.rows(f"DROP VIEW IF EXISTS {name}")
            self.db.rows(f"CREATE VIEW {name} AS {query}")
            Notes(self.db, "views").set(name, _hash(query))


def _hash(query: str) -> str:
    return hashlib.sha256(query.encode()).hexdigest()[:16]


def _definitions(db: Database, context: list[str]) -> Iterator[tuple[str, str]]:
    """The name and the query of each view."""
    time, field = db.time_sql, db.json_sql

    def context_of(row: str) -> str:
        return "".join(f', {field(f"{row}.context", name)} AS "{name}"' for name in context)

    def edge(column: str, never: int) -> str:
        return time(f"nullif({column}, {never})")

    def window_of(row: str) -> str:
        start, end = edge(f"{row}.window_start", ALWAYS.start), edge(f"{row}.window_end", ALWAYS.end)
        return f"{start} AS window_start, {end} AS window_end"

    attempt = (
        "a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, "
        f"{time('a.started_at')} AS start_time{context_of('a')}"
    )
    stage = (
        f"b.id AS batch_id, b.name AS batch_name, b.environment, b.business_date{context_of('b')}, "
        "t.id AS stage_id, t.name AS stage"
    )
    constraint = f"{attempt}, f.source_name AS table_name, f.name AS constraint_name, f.kind AS constraint_type"
    views = {
        "job_info": f"""
            {attempt}, {time("a.ended_at")} AS end_time, a.module, a.status, a.message, a.row_count,
            a.rejected AS rejected_count, a.stage_id AS parent_job_instance_id,
            {field("a.params", "stage", "value")} AS stage, {field("a.params", "job_group", "value")} AS job_group,
            {window_of("a")}, a.run_id, a.reason AS run_reason, a.number AS try_number
            FROM {_ATTEMPTS}""",
        "job_info_param": "\nUNION ALL SELECT ".join(_parameter_queries(db)),
        "batch_control": f"""
            {stage}, t.status, {time("t.started_at")} AS start_time, {time("t.ended_at")} AS end_time, t.message,
            t.run_id, b.status AS batch_status, {time("b.opened_at")} AS open_time, {window_of("b")}
            FROM {_STAGES}""",
        "batch_constraint": f"""
            {stage}, g.kind AS constraint_type, g.detail AS definition, g.met AS is_met,
            {time("g.checked_at")} AS checked_time
            FROM {_STAGES} JOIN gates g ON g.stage_id = t.id""",
        "watermark": f"""
            s.job AS name, s.environment, s.unit_key{context_of("s")},
            {edge("u.window_end", ALWAYS.end)} AS covered_until, {field("u.watermark", "column")} AS watermark_column,
            {field("u.watermark", "value")} AS watermark_value, {time("u.done_at")} AS success_time
            FROM series s JOIN units u ON u.series_id = s.id AND u.token IS NOT NULL AND u.window_start =
            (SELECT max(window_start) FROM units WHERE series_id = s.id AND token IS NOT NULL)
            WHERE u.window_end < {ALWAYS.end} OR {field("u.watermark", "column")} IS NOT NULL""",
        "check_constraint_summary": f"""
            {constraint}, f.definition, f.status, f.examined AS row_count, f.failed AS failed_rows,
            f.source_value AS newest_value
            FROM {_FINDINGS} WHERE f.kind <> 'metric'""",
        "check_constraint_detail": f"{constraint}, d.row_key, d.row_count FROM {_DETAILS} WHERE f.kind <> 'metric'",
        "recon_summary": f"""
            {attempt}, f.source_name, f.target_name, f.name AS metric_name, f.definition, f.tolerance, f.status,
            f.examined AS groups_compared, f.failed AS groups_differing, f.source_value, f.target_value
            FROM {_FINDINGS} WHERE f.kind = 'metric'""",
        "recon_detail": f"""
            {attempt}, f.name AS metric_name, d.row_key AS group_key, d.problem, d.source_value, d.target_value,
            d.difference
            FROM {_DETAILS} WHERE f.kind = 'metric'""",
    }
    return ((name, f"SELECT {' '.join(query.split())}") for name, query in views.items())


def _parameter_queries(db: Database) -> Iterator[str]:
    """The parts of `job_info_param`: the stored parameters, and those that are columns of the attempt."""
    others = ", ".join(f"'{name}'" for name in _PARAMETERS_IN_COLUMNS)
    yield (
        f"a.id AS job_instance_id, p.key AS param_name, {db.json_sql('p.value', 'value')} AS param_value, "
        f"{db.json_sql('p.value', 'from')} AS layer "
        f"FROM attempts a, {db.json_entries_sql('a.params')} p WHERE p.key NOT IN ({others})"
    )
    for name, column in _PARAMETERS_IN_COLUMNS.items():
        layer = f"coalesce({db.json_sql('a.params', name, 'from')}, 'system')"
        yield f"a.id, '{name}', CAST({column} AS TEXT), {layer} FROM {_ATTEMPTS}"
