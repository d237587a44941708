import pytest

from support.databases import new_database
from support.orders import Orders


@pytest.fixture
def db(request, project):
    return new_database(request, getattr(request, "param", "duckdb"), project.root)


@pytest.fixture
def orders(project, db):
    return Orders(project, db)
