from textwrap import dedent, indent

import pytest

from support.api import Api


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def other():
    """A server of another origin."""
    with Api() as server:
        yield server


class Loader:
    """A project whose one job loads /items into the table `items`."""

    def __init__(self, project, api):
        self.project, self.api = project, api

    def configure(self, source="", job="", *, url="API/items", top=""):
        retry = "" if "retry:" in job else "retry: {attempts: 1}\n"
        body = f'{retry}from:\n  url: "{url}"\n{indent(dedent(source), "  ")}\nto: {{table: items}}\n{dedent(job)}'
        text = f"{dedent(top)}\njobs:\n  items:\n{indent(body, '    ')}\n"
        self.project.configure(text.replace("API", self.api.url))

    def __call__(self, *settings, **options):
        """Run it, and return the ids in the order of their values."""
        self.configure(*settings, **options)
        self.project("run")
        return self.ids()

    def ids(self):
        return [id for (id,) in self.project.rows("select id from items order by id")]

    def fails(self, *settings, **options):
        """Run it, see that it fails and publishes nothing, and return what it said."""
        self.configure(*settings, **options)
        text = self.project("run", status=1).text
        assert self.project("query", "select * from items", status=None).status != 0
        return text

    def everything_kept(self):
        """The bytes of the ledger and of every log."""
        files = (path for path in (self.project.root / ".tidebook").rglob("*") if path.is_file())
        return b"".join(path.read_bytes() for path in files).decode(errors="replace")


@pytest.fixture
def load(project, api):
    return Loader(project, api)
