import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tidebook.config.validation import AUDIT_COLUMNS

pytestmark = pytest.mark.usefixtures("any_ledger")

WITH_CONTEXT = [
    "job_info",
    "batch_control",
    "batch_constraint",
    "watermark",
    "recon_summary",
    "recon_detail",
    "check_constraint_summary",
    "check_constraint_detail",
]
PROJECT = """
    timezone: Europe/Berlin
    context: {system: crm}
    jobs:
      load:
        window: {start: 2026-01-01, end: 2026-01-02}
        params: {region: eu}
        from: {sql: "select 1 as id, ${window.start.date} as day, ${system} as system"}
        to: {table: t}
      unique: {check: {table: t, key: id, warn: true}}
      match: {reconcile: {source: t, target: {sql: select 2 as id}, by: id, warn: true}}
    groups:
      ingest: {jobs: [load]}
      audit: {jobs: [unique, match]}
    batches:
      sales:
        window: {start: 2026-01-01, end: 2026-01-02}
        stages:
          - {name: STG, groups: [ingest]}
          - {name: FND, groups: [audit], when: select true}
"""


@pytest.fixture
def client(project):
    """The database's own driver, with nothing of Tidebook's. Times come as SQLite spells them: in UTC, with no zone."""

    def connect():
        if not project.ledger:
            return sqlite3.connect(f"file:{project.root}/.tidebook/ledger.db?mode=ro", uri=True)
        connection = project.ledger.connect()
        connection.execute("set search_path = tidebook")
        return connection

    def spelt(value):
        return str(value.astimezone(UTC).replace(tzinfo=None)) if isinstance(value, datetime) else value

    def ask(sql):
        with closing(connect()) as db:
            cursor = db.execute(sql)
            columns = [column[0] for column in cursor.description]
            return [dict(zip(columns, map(spelt, row), strict=True)) for row in cursor]

    return ask


def test_any_client_reads_a_batch_from_the_audit_tables(project, client):
    project.configure(PROJECT)
    project("run", "sales", "-p", "system=erp", status=3)
    for table in WITH_CONTEXT:
        assert client(f"select distinct system from {table}") == [{"system": "erp"}], table
    first = client("select * from job_info order by job_instance_id")[0]
    (stage,) = client(f"select * from batch_control where stage_id = {first['parent_job_instance_id']}")
    expected = {"business_date": "2026-01-01 00:00:00", "window_start": "2025-12-31 23:00:00", "stage": "STG"}
    assert {
        **expected,
        "name": "load",
        "module": "load",
        "row_count": 1,
        "job_group": "ingest",
    }.items() <= first.items()
    assert {**expected, "batch_id": first["batch_id"], "status": "SUCCESS"}.items() <= stage.items()
    start, end = (datetime.fromisoformat(f"{first[edge]}Z") for edge in ("start_time", "end_time"))
    assert datetime.now(UTC) - timedelta(hours=1) < start < end < datetime.now(UTC)
    assert {"is_met": 1} in client("select is_met from batch_constraint where constraint_type = 'when'")
    assert client("select name, covered_until from watermark") == [
        {"name": "load", "covered_until": "2026-01-02 23:00:00"}
    ]


def test_every_parameter_is_listed_once_with_its_layer(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter-two")
    project.configure("""
        context: {system: crm}
        environments: {prod: {params: {token: "${env.TOKEN}"}}}
        jobs: {j: {params: {region: eu, code: ""}, for_each: {shard: [a]}, shell: "true"}}
    """)
    project("run", "-e", "prod", "-p", "code=007", "--date", "2026-01-05")
    assert project.rows("select param_name, param_value, layer from job_info_param order by 1", "--ledger") == [
        ("batch_id", "-1", "system"),
        ("business_date", "2026-01-05 00:00:00", "invocation"),
        ("code", "007", "invocation"),
        ("environment", "prod", "system"),
        ("job_config_name", "j", "system"),
        ("job_instance_id", "1", "system"),
        ("region", "eu", "job default"),
        ("shard", "a", "for_each"),
        ("stage_id", "-1", "system"),
        ("system", "crm", "project default"),
        ("token", "***", "environment"),
    ]


def test_a_new_context_column_shows_at_once_and_reaches_other_clients_with_the_next_run(project, client):
    project.configure("context: {system: crm}\njobs: {j: {shell: 'true'}}")
    project("run")
    project.edit("crm}", "crm, order: SG}")
    for table in WITH_CONTEXT:
        project("query", "--ledger", f'select t."order" from {table} t')
    assert "order" not in client("select * from job_info")[0]
    project("run")
    assert client('select t."order" from job_info t order by job_instance_id') == [{"order": None}, {"order": "SG"}]
    made = "select 'job_info'::regclass::oid" if project.ledger else "pragma schema_version"
    before = client(made)
    project("run")
    assert client(made) == before


def test_each_attempt_keeps_its_own_context_where_the_unit_is_shared(project):
    project.configure("context: {system: crm}\njobs: {j: {from: {sql: select random() as n}, to: {table: t}}}")
    project("run")
    project("run", "-p", "system=erp")
    assert project.rows("select system from job_info order by job_instance_id", "--ledger") == [("crm",), ("erp",)]


def test_a_columns_watermark_is_shown_and_outlasts_a_failure(project):
    project.configure("jobs: {j: {from: {sql: select 41 as n, watermark: n}, to: {table: t}}}")
    project("run")
    project.edit("41", "nothing")
    project("run", status=1)
    sql = "select name, watermark_column, watermark_value, covered_until from watermark"
    assert project.rows(sql, "--ledger") == [("j", "n", "41", None)]


def test_a_project_that_never_ran_has_empty_audit_tables_and_stays_untouched(project):
    project.configure(PROJECT)
    for table in (*WITH_CONTEXT, "job_info_param"):
        assert project.json("query", "--ledger", f"select * from {table}") == []
    assert not (project.root / ".tidebook").exists()
    assert not project.ledger or not project.ledger("select 1 from pg_namespace where nspname = 'tidebook'")


def test_every_column_is_documented_and_kept_from_the_context(project, client):
    project.configure("jobs: {j: {shell: 'true'}}")
    project("run")
    one_row = "select t.* from (select 1) one left join {} t on false"
    columns = {name for table in WITH_CONTEXT for name in client(one_row.format(table))[0]}
    assert columns == AUDIT_COLUMNS
    manual = (Path(__file__).parents[2] / "docs/reference/audit.md").read_text()
    assert not [name for name in columns if f"`{name}`" not in manual]


@pytest.mark.parametrize(("context", "error"), [("Status: x", "column `status`"), ("site: x, Site: y", "one column")])
def test_a_context_column_that_would_clash_is_a_config_error(project, context, error):
    project.configure(f"context: {{{context}}}")
    assert error in project("validate", status=2).text
