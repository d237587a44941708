"""A question for a setting ends each run with a warning, and alerts once."""

import pytest

KEYED = """
    alerts: {webhook: URL/hook}
    jobs:
      people: {from: {files: people.csv}, to: {table: people, key: id}}
"""


@pytest.fixture
def alerts(api):
    api.on("POST /hook", {})
    return lambda: [request.json for request in api.requests]


def test_a_question_warns_on_every_run_and_alerts_only_when_it_opens(project, api, alerts, any_ledger):
    project.configure(KEYED.replace("URL", api.url))
    project.write("people.csv", "id\n1\n2\n3\n4\n5\n")
    project("run")
    project.write("people.csv", "id\n1\n2\n3\n4\n")
    for _ in range(2):
        assert "`deletes" in project("run", "--quiet", status=3).err
    assert "`deletes" in project("status", "--check", status=1).out
    assert "WARNING" in project("history").out
    (alert,) = alerts()
    assert (alert["status"], alert["subject"]) == ("warning", "[tidebook] people: needs a setting")
    assert "`deletes" in alert["questions"][0] and alert["questions"][0] in alert["body"]

    project.edit("key: id", "key: id, deletes: keep")
    project("run")
    assert len(alerts()) == 1
    project.edit(", deletes: keep", "")
    project.write("people.csv", "id\n1\n2\n3\n")
    project("run", status=3)
    assert len(alerts()) == 2
