import json

import pytest

from tidebook.invocation.context import Invocation

from support.databases import KINDS, new_database


@pytest.fixture(params=KINDS)
def db(request, project):
    return new_database(request, request.param, project.root)


@pytest.fixture
def jobs(request, project):
    """Configure jobs, given as YAML values. The connection `db` is the test's database, if it has one."""

    def configure(timezone="UTC", **jobs):
        connections = {"db": request.getfixturevalue("db").url} if "db" in request.fixturenames else {}
        lines = [f"timezone: {timezone}", f"connections: {json.dumps(connections)}", "jobs:"]
        project.configure("\n".join([*lines, *(f"  {name}: {{retry: 1, {job}}}" for name, job in jobs.items())]))

    return configure


@pytest.fixture
def context(project, db, jobs):
    """For opening sessions on the connection `db` directly."""
    jobs(nothing="shell: 'true'")
    invocation = Invocation.load(project.root)
    with invocation.runtime() as runtime:
        yield invocation.connector_context(runtime)
