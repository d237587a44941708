"""A plug-in that is declared wrongly gets a clear error, and breaks no job that does not use it."""

import subprocess
import sys

import pytest

MODULE = """
from typing import Annotated, ClassVar
from tidebook.connectors import *

class From(SourceConfig):
    TAGS = ("demo",)
    CONNECTOR = "demo_plugin:Reader"
    LIMIT: ClassVar[int] = 3
    demo: Annotated[int, "How many rows."]

class Reader(Source):
    def read(self, context, state):
        yield python_batch([{"id": id} for id in range(self.config.demo)], Origin("demo"))

class To(DestinationConfig):
    TAGS = ("sink",)
    CONNECTOR = "demo_plugin:Writer"
    MODES = ("replace",)
    sink: Annotated[str, "Where."]

class Writer(Destination):
    pass
"""
ENTRY_POINTS = "[tidebook.sources]\ndemo = demo_plugin:From\n[tidebook.destinations]\nsink = demo_plugin:To\n"
LOAD = "jobs: {load: {from: {demo: 2}, to: {table: t, mode: append}}}"
INTO_SINK = "jobs: {load: {from: {demo: 2}, to: {sink: s}}}"


@pytest.fixture
def install(project, monkeypatch):
    def install(old="", new="", entry_points=ENTRY_POINTS):
        assert old in MODULE
        project.write("site/demo_plugin.py", MODULE.replace(old, new, 1))
        project.write("site/demo_plugin-1.0.dist-info/METADATA", "Name: demo-plugin\nVersion: 1.0\n")
        project.write("site/demo_plugin-1.0.dist-info/entry_points.txt", entry_points)
        monkeypatch.syspath_prepend(project.root / "site")

    yield install
    sys.modules.pop("demo_plugin", None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("LIMIT: ClassVar[int]", "limit: int", 'The key `limit` has no description. Write `limit: Annotated[TYPE, "'),
        ("LIMIT: ClassVar[int]", "limit: Annotated[int, 5]", "The key `limit` has no description."),
        ("LIMIT: ClassVar[int]", "limit: 'Unknown'", "name 'Unknown' is not defined. Import that outside"),
        ("LIMIT: ClassVar[int]", "ids: Annotated[list[str] | None, 'Ids.']", "Use `tuple[X, ...]`"),
        ('TAGS = ("demo",)', "", 'so it needs a key `demo` and `TAGS = ("demo",)`'),
        ('("demo",)', '"demo"', 'so it needs a key `demo` and `TAGS = ("demo",)`'),
        ("demo: Annotated", "other: Annotated", "so it needs a key `demo`"),
        ('CONNECTOR = "demo_plugin:Reader"', "", "It must name the class that does the work"),
        ('("replace",)', '("replace", "merge")', "`merge` and `history` run SQL in the table, so they need an engine"),
        ("from typing", "import absent\nfrom typing", "cannot be imported: No module named 'absent'"),
    ],
)
def test_a_mistake_in_a_section_is_named(project, install, old, new, message):
    install(old, new)
    project.configure(INTO_SINK)
    assert "The plug-in `" in (text := project("validate", status=2).text) and message in text
    project.configure("jobs: {load: {from: {sql: select 1}, to: {table: t}}}")
    project("validate")


@pytest.mark.parametrize(
    ("old", "new", "config", "message"),
    [
        (":Reader", ":Absent", LOAD, "`demo` (demo_plugin:Absent, in tidebook.sources) cannot be imported"),
        (":Reader", ":From", LOAD, "is not a subclass of Source."),
        ("", "", INTO_SINK, "lacks these methods: column_notes, lock, measure, read_state, receipts, "),
        ("    LIMIT", "    is_incremental = True\n    LIMIT", LOAD, "set no text as its `watermark`"),
    ],
)
def test_a_mistake_in_a_connector_is_named_and_loads_nothing(project, install, old, new, config, message):
    install(old, new)
    project.configure(config)
    result = project("run", status=None)
    assert result.status and message in result.text
    assert "not exist" in project("query", "from t", status=None).text


def test_an_incremental_source_that_finds_nothing_keeps_its_watermark(project, install):
    read = "    def read(self, context, state):\n"
    resume = "        if self.watermark:\n            return\n        self.watermark = 'end'\n"
    install(f"\nclass Reader(Source):\n{read}", f"    is_incremental = True\nclass Reader(Source):\n{read}{resume}")
    project.configure(LOAD)
    for _ in range(3):
        project("run")
    assert project.rows("select id from t order by id") == [(0,), (1,)]


def test_an_incremental_source_cannot_have_its_deletions_followed(project, install):
    install("    LIMIT", "    is_incremental = True\n    LIMIT")
    project.configure(LOAD.replace("mode: append", "key: id, deletes: remove"))
    assert "cannot list its keys" in project("validate", status=2).text


def test_annotations_may_be_postponed(project, install):
    install("from typing", "from __future__ import annotations\nfrom typing")
    project.configure(LOAD)
    project("run")
    assert project.rows("select count(*) from t") == [(2,)]


def test_an_entry_point_cannot_take_a_built_in_key(project, install):
    install(entry_points="[tidebook.sources]\nsql = absent:From\n[tidebook.destinations]\ntable = demo_plugin:To\n")
    project.configure("jobs: {load: {from: {sql: select 1 as id}, to: {table: t}}}")
    project("run")
    project("schema")
    project.configure("jobs: {load: {from: {sql: select 1, conection: a}, to: {table: t, mod: append}}}")
    text = project("validate", status=2).text
    assert "Did you mean `connection`?" in text and "Did you mean `mode`?" in text


@pytest.mark.parametrize("job", ["from: {kafka: a}, to: {table: t}", "from: {table: t}, to: {kafka: a, key: id}"])
def test_an_unknown_connector_may_be_a_plugin_that_is_not_installed(project, job):
    project.configure(f"jobs: {{load: {{{job}}}}}")
    assert "If `kafka` belongs to a plug-in, install its package" in project("validate", status=2).text


def test_a_name_that_two_packages_register_is_refused(project, install):
    install()
    project.write("site/rival-1.0.dist-info/METADATA", "Name: rival\nVersion: 1.0\n")
    project.write("site/rival-1.0.dist-info/entry_points.txt", "[tidebook.sources]\ndemo = rival:From\n")
    project.configure(LOAD)
    assert "name `demo`: demo_plugin:From, rival:From" in project("validate", status=2).text


def test_declaring_a_section_imports_neither_arrow_nor_duckdb():
    declare = "import sys; from tidebook.connectors import DestinationConfig, Engine, SourceConfig, Text"
    code = f"{declare}; sys.exit(bool({{'pyarrow', 'duckdb'}} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
