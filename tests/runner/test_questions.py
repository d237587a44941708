"""A question for a setting ends each run with a warning, and alerts once."""

import pytest

KEYED = """
    alerts: {webhook: URL/hook}
    jobs:
      people: {from: {files: people.csv}, to: {table: people, key: id}}
"""
RUNNING_TOTAL = """
    alerts: {webhook: URL/hook}
    jobs:
      orders:
        window: {start: 2026-01-01}
        from: {files: "in/${window.start.date}.csv"}
        to: {table: orders}
      total:
        window: {start: 2026-01-01}
        from: {sql: "select sum(amount) as total from orders where day < ${window.end.date}"}
        to: {table: total}
"""
NOW = ("--now", "2026-01-03")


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


def test_the_question_of_a_running_total_alerts_once_although_more_windows_join_it(project, api, alerts):
    project.configure(RUNNING_TOTAL.replace("URL", api.url))
    for day in (1, 2):
        project.write(f"in/2026-01-0{day}.csv", f"day,amount\n2026-01-0{day},1\n")
    project("run", *NOW)
    for amount in (20, 300):
        project.write("in/2026-01-01.csv", f"day,amount\n2026-01-01,{amount}\n")
        assert "`restate: true`" in project("run", "--quiet", *NOW, status=3).err
    project.edit("to: {table: total}", "to: {table: total}\n    restate: true")
    project("run", *NOW)
    assert project.rows("select max(total) from total") == [(301,)]
    assert [(alert["job"], alert["status"]) for alert in alerts()] == [("total", "warning")]
