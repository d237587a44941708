def test_preview_fetches_one_page_masks_secrets_and_writes_nothing(api, load, project):
    api.on("/items", {"data": [{"id": 1, "name": "Ann", "pin": "4711"}], "next": "a"})
    load.configure(
        """
        auth: {query: k, value: s3cr3t-a}
        headers: {X-Api-Key: s3cr3t-b, X-Day: "${window.start.date}"}
        records: data
        paginate: {cursor: next, param: after}
        """,
        "window: {start: 2026-01-01, every: day}\nencrypt: pin",
    )
    out = project("preview", "items", "--now", "2026-01-10").out
    assert f"GET {api.url}/items?k=***\n" in out
    assert "X-Day: 2026-01-09" in out
    assert "Ann" in out
    assert "s3cr3t" not in out
    assert "4711" not in out.replace(api.url, "")
    assert len(api.requests) == 1
    assert [path.name for path in project.root.iterdir()] == ["tidebook.yml"]
    assert project.json("preview", "items", "--date", "2026-01-02")["request"]["headers"]["X-Day"] == "2026-01-02"


def test_preview_suggests_records_and_paginate(api, load, project):
    api.on("/items", {"result": {"items": [{"id": 1}, {"id": 2}]}, "links": {"next": "/items?p=2"}})
    load.configure()
    found = project.json("preview", "items", "--rows", "1")
    assert found["suggestions"] == {"records": "result.items", "paginate": "{next_url: links.next}"}
    assert (found["columns"], found["rows"]) == ({"id": "bigint"}, [{"id": 1}])
    assert "  records: result.items\n" in project("preview", "items").out


def test_preview_sends_no_post_unless_told_to(api, load, project):
    api.on("/*", [{"id": 1}])
    load.configure("before: [{url: API/a}, {method: POST, url: API/exports}]")
    assert "--send" in project("preview", "items", status=2).text
    assert not api.requests
    assert project.json("preview", "items", "--send")["rows"] == [{"id": 1}]


def test_preview_reads_any_source_and_sends_nothing_to_the_destination(api, project):
    project.write("in/a.csv", "id,day\n1,2026-01-01\n2,3,4\n")
    project.configure(f"""
        jobs:
          files: {{from: {{files: in/*.csv}}, to: {{url: {api.url}}}}}
          command: {{shell: touch ran}}
    """)
    found = project.json("preview", "files")
    assert found["columns"]["day"] == "date"
    assert found["rows"] == [{"id": 1, "day": "2026-01-01", "_file": "in/a.csv"}]
    assert "a.csv, 3" in found["rejects"][0]
    assert not api.requests
    assert "no `from`" in project("preview", "command", status=2).text
