import json

import pytest

from support.databases import KINDS, new_database


@pytest.fixture(params=KINDS)
def db(request, project):
    return new_database(request, request.param, project.root)


@pytest.fixture
def job(request, project):
    """Configure the job `j`, given as YAML keys. The connection `db` is the test's database, if it has one."""

    def configure(keys, timezone="UTC", **connections):
        if "db" in request.fixturenames:
            connections["db"] = request.getfixturevalue("db").url
        project.configure(f"timezone: {timezone}\nconnections: {json.dumps(connections)}\njobs:\n  j: {{{keys}}}")

    return configure


@pytest.fixture
def audit(project):
    """Columns of an audit table, for the latest run."""

    def read(columns, table):
        latest = "select job_instance_id from job_info where run_id = (select max(run_id) from job_info)"
        return project.rows(f"select {columns} from {table} where job_instance_id in ({latest})", "--ledger")

    return read
