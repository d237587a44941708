"""Commits of several units and of deletes, which must leave on Spark what they leave in DuckDB."""

from decimal import Decimal

import pytest

from tidebook.errors import Failure
from tidebook.load.commit import commit

from support.changes import open_tables, unit

pytestmark = pytest.mark.server


@pytest.fixture
def both(project, running_spark):
    project.configure("""
        compute: {it: {spark: "local[2]"}}
        environments: {default: {params: {compute: it}}}
        connections: {db: other.duckdb}
        jobs: {nothing: {shell: "true"}}
    """)
    with open_tables(project, "warehouse") as spark, open_tables(project, "db") as duckdb:
        yield spark, duckdb


def rows(*pairs):
    return [{"id": id, "v": v} for id, v in pairs]


@pytest.mark.parametrize("mode", ["replace", "append", "overwrite"])
def test_units_share_a_commit_that_widens_a_type_and_joins_windows(both, mode):
    found = []
    for tables in both:
        commit([tables.change("t", day, rows((day, 1)), mode=mode) for day in (1, 2, 4, 5)])
        changes = [
            tables.change("t", 1, rows((1, 2)), days=2, mode=mode),
            tables.change("t", 6, rows((6, Decimal("2.5"))), mode=mode),
            tables.change("t", 4, [], mode=mode, allow_empty=True),
        ]
        counts = [result.rows for result in commit(changes)]
        found.append((counts, tables.rows(changes[0], "id, v::double, _unit")))
    assert found[0] == found[1]
    assert (6, 2.5, unit(6).id) in found[0][1]


def test_merged_units_take_and_delete_each_others_keys_within_a_commit(project, both):
    def merge(tables, day, pairs, deletes=()):
        keys = [{"id": id} for id in deletes]
        return tables.change("t", day, rows(*pairs), keys or None, key=("id",), newest="v")

    found = []
    for tables in both:
        commit([merge(tables, 1, [(1, 1), (2, 1), (3, 9)]), merge(tables, 9, [(9, 1)])])
        changes = [
            merge(tables, 2, [(1, 2), (3, 2), (4, 2), (5, 1), (5, 2), (6, 2)]),
            merge(tables, 3, [(4, 3)], deletes=[2, 6, 9, 99]),
            merge(tables, 4, [(2, 0)]),
            merge(tables, 5, [], deletes=[1]),
        ]
        changed = [result.changed_units for result in commit(changes)]
        found.append((changed, tables.rows(changes[0], "id, v, _unit")))
    assert found[0] == found[1]
    assert [row[:2] for row in found[0][1]] == [(2, 0), (3, 9), (4, 3), (5, 2), (9, 1)]

    commit([last := merge(both[0], 10, [], deletes=[9])])
    assert both[0].rows(last, "id") == [(2,), (3,), (4,), (5,)]
    with pytest.raises(Failure, match=r"`2\.25` would change"):
        commit([merge(both[0], 6, [], deletes=[2.25])])
