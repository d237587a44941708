"""What every destination must do. To add one, write a class like those in tables.py and list it in KINDS."""

import json

import pytest
from conformance import files, tables

KINDS = [*tables.KINDS, *files.KINDS]


class Load:
    """The job `load`, which reads one JSON Lines file for each day from 1 January 2026."""

    def __init__(self, project, destination):
        self.project, self.destination = project, destination

    def configure(self, days=1, to=None, more=None, **job):
        load = {
            "window": {"start": "2026-01-01", "end": f"2026-01-{days:02}"},
            "from": {"files": "in/${window.start.date}.jsonl"},
            "to": {**self.destination.to, **(to or {})},
            "retry": 1,
            **job,
        }
        jobs = {"load": {key: value for key, value in load.items() if value is not None}, **(more or {})}
        self.project.configure(json.dumps({"connections": self.destination.connections, "jobs": jobs}, indent=1))

    def deliver(self, day, *rows):
        self.project.write(f"in/2026-01-{day:02}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def run(self, *args, status=0):
        return self.project("run", "load", *args, status=status)

    def redo(self, day, status=0):
        date = f"2026-01-{day:02}"
        return self.project("backfill", "load", "--start", date, "--end", date, status=status)

    def rows(self, *names):
        """The values of these columns, sorted. A column that a row lacks is None."""
        rows = [tuple(row.get(name) for name in names) for row in self.destination.read(self.project)]
        return sorted(rows, key=lambda row: [(value is not None, value) for value in row])

    def verify(self, *args, status=0):
        return self.project("verify", "load", *args, status=status)


def pytest_configure(config):
    config.addinivalue_line("markers", "mode(name): only for the destinations that have this mode")


def pytest_generate_tests(metafunc):
    """A test marked `mode("merge")` is made only for the destinations that have that mode."""
    if "load" in metafunc.fixturenames:
        needed = {mark.args[0] for mark in metafunc.definition.iter_markers("mode")}
        kinds = [
            pytest.param(kind, id=kind.name, marks=[pytest.mark.server] if kind.needs_server else [])
            for kind in KINDS
            if needed <= set(kind.modes)
        ]
        metafunc.parametrize("load", kinds, indirect=True)


@pytest.fixture
def load(request, project):
    return Load(project, request.param(request, project))
