"""The reports know only the declared capabilities of a plug-in's source and destination."""

import sys

import pytest

from tidebook import Project

PLUGIN = """
    from typing import Annotated

    import pyarrow as pa

    from tidebook.config.tables import TableDestination
    from tidebook.connectors import DestinationConfig, Origin, Source, SourceConfig, Text, text_batch
    from tidebook.destinations.table.destination import TableWriter

    reads = []

    class Numbers(SourceConfig):
        TAGS = ("numbers",)
        CONNECTOR = "shelf_plugin:Reader"
        numbers: Annotated[tuple[str, ...], "The values."]

    class Script(SourceConfig):
        TAGS = ("script",)
        CONNECTOR = "shelf_plugin:Reader"
        RUNS_USER_CODE = True
        script: Annotated[str, "What to run."]

    class Reader(Source):
        def read(self, context, state):
            reads.append(context.unit.job)
            yield text_batch(["n"], [pa.array(self.config.numbers)], Origin("numbers"))

    class Shelf(DestinationConfig):
        TAGS = ("shelf",)
        CONNECTOR = "shelf_plugin:ShelfWriter"
        shelf: Annotated[Text, "The table behind it."]

    class ShelfWriter(TableWriter):
        def __init__(self, context, config):
            super().__init__(context, TableDestination(table=config.shelf))
"""


@pytest.fixture
def plugin(project, monkeypatch):
    project.write("site/shelf_plugin.py", PLUGIN)
    project.write("site/shelf-1.dist-info/METADATA", "Name: shelf\nVersion: 1\n")
    project.write(
        "site/shelf-1.dist-info/entry_points.txt",
        """
        [tidebook.sources]
        numbers = shelf_plugin:Numbers
        script = shelf_plugin:Script
        [tidebook.destinations]
        shelf = shelf_plugin:Shelf
        """,
    )
    monkeypatch.syspath_prepend(project.root / "site")
    yield __import__("shelf_plugin")
    del sys.modules["shelf_plugin"]


def test_a_dry_run_samples_a_plugin_source_unless_it_runs_user_code(project, plugin):
    project.configure("""
        jobs:
          safe: {from: {numbers: ["1", "2"]}, to: {shelf: safe}}
          unsafe: {from: {script: send_invoices}, to: {table: unsafe}}
    """)
    safe, unsafe = project.json("run", "--dry-run")
    assert safe["outputs"] == [{"name": "the rows that are loaded", "columns": {"n": "bigint"}}]
    assert unsafe["unknown"] == ["The source was not read, since its code may have side effects."]
    assert plugin.reads == ["safe"]


def test_a_plugin_load_is_previewed_reported_and_verified(project, plugin):
    project.configure("""
        jobs:
          load: {from: {numbers: ["1", "2"]}, to: {shelf: top}}
        groups:
          all: [load]
    """)
    assert project.json("preview", "load")["rows"] == [{"n": 1}, {"n": 2}]
    project("run")
    assert [(job["state"], job["rows"]) for job in project.json("status")["jobs"]] == [("done", 2)]
    assert [(job["rows"], job["differences"]) for job in project.json("verify")] == [(2, [])]
    api = Project(project.root)
    assert [job.health for job in api.board.overview().jobs] == ["done"]
    assert api.board.job("load").rows == 2
    assert api.board.outputs("all") == []
    assert api.runs.rejects(api.runs.attempts().items[0].id).rows == []

    (project.root / "warehouse.duckdb").unlink()
    assert project.json("status")["jobs"][0]["state"] == "missing"
    assert project.json("verify", "--repair")[0]["repaired"] == 1
