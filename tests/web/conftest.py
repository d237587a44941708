import shutil

import pytest

from support.project import Workspace, wait_until
from support.web import Served

NOW = "2026-01-10T06:00:00Z"


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    project = Workspace(tmp_path_factory.mktemp("served") / "the_shop")
    project.configure("jobs: {}")
    yield Served(project, "--now", NOW, "--no-scheduler", "--allow-host", "books.example")
    project.end_processes()


@pytest.fixture
def web(shared_server):
    """One server for all tests, which spares each its start-up. It follows each test's config, on an empty ledger."""
    project = shared_server.project
    project.configure("jobs: {}")
    yield shared_server
    project.write("go", "")  # what a test's waiting commands wait for
    wait_until(lambda: not shared_server.get("/api/overview")["running"])
    for path in project.root.iterdir():
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
