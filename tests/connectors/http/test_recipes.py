"""The recipes in the docs, against servers in the shapes of those APIs."""

import re

import pytest

from support.api import Reply
from support.servers import ROOT


@pytest.fixture
def run(api, project, monkeypatch):
    def run_recipe(title):
        page = (ROOT / "docs/guides/recipes.md").read_text()
        config = re.search(rf"## {title}.*?```yaml\n(.*?)```", page, re.DOTALL)[1]
        for name in re.findall(r"env\.(\w+)", config):
            monkeypatch.setenv(name, f"s3cr3t-{name}")
        project.configure(re.sub(r"https://[\w.]+", api.url, config))
        project("run", "--now", "2026-01-02")

    return run_recipe


def test_github(api, project, run):
    api.on(
        "/repos/*", Reply([{"sha": "a"}], headers={"Link": f'<{api.url}/repositories/1/commits?page=2>; rel="next"'})
    )
    api.on("/repositories/1/commits", [{"sha": "b"}])
    run("GitHub")
    assert project.rows("select sha from commits order by 1") == [("a",), ("b",)]
    assert api.requests[0].query == {
        "since": "2025-12-31T23:59:59Z",
        "until": "2026-01-02T00:00:00Z",
        "per_page": "100",
    }


def test_stripe(api, project, run):
    first, second = (
        {"data": [{"id": "ch_3"}, {"id": "ch_2"}], "has_more": True},
        {"data": [{"id": "ch_1"}], "has_more": False},
    )
    api.on("/v1/charges", first, second)
    run("Stripe")
    assert project.rows("select count(*) from charges") == [(3,)]
    assert api.requests[1].query == {
        "created[gte]": "1767225600",
        "created[lt]": "1767312000",
        "limit": "100",
        "starting_after": "ch_2",
    }


def test_salesforce(api, project, run):
    def results(id, locator):
        text = f'"Id","Name","SystemModstamp"\n"{id}","Acme","2026-01-01T10:00:00.000Z"\n'
        return Reply(text, headers={"Content-Type": "text/csv", "Sforce-Locator": locator})

    api.on("POST /services/oauth2/token", {"access_token": "s3cr3t-token"})
    api.on("POST */jobs/query", {"id": "750", "state": "UploadComplete"})
    api.on("*/jobs/query/750", {"state": "JobComplete"})
    api.on("*/jobs/query/750/results", results("001A", "MTAwMDA"), results("001B", "null"))
    run("Salesforce")
    assert project.rows("select Id from accounts order by 1") == [("001A",), ("001B",)]
    assert api.requests[1].json["query"].endswith("SystemModstamp < 2026-01-02T00:00:00Z")
    assert api.requests[-1].query == {"locator": "MTAwMDA"}
