import gzip
import io
import json
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.api import Reply


def parquet():
    pq.write_table(pa.table({"id": [1, 2]}), sink := io.BytesIO())
    return sink.getvalue()


def zipped():
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        archive.writestr("items.csv", "id\n1\n2\n")
    return sink.getvalue()


@pytest.mark.parametrize(
    ("body", "headers", "setting"),
    [
        ('{"id":1}\n{"id":2}\n', {"Content-Type": "application/x-ndjson"}, ""),
        ('{"id":1}\n{"id":2}\n', {"Content-Type": "application/json"}, ""),
        ('\ufeff[{"id":1},{"id":2}]', {}, ""),
        ("id\n1\n2\n", {"Content-Type": "text/csv; charset=utf-8"}, ""),
        ("id\n1\n2\n", {"Content-Disposition": 'attachment; filename="a.csv"'}, ""),
        (gzip.compress(b"id\n1\n2\n"), {}, "format: csv"),
        (gzip.compress(b'[{"id":1},{"id":2}]'), {"Content-Encoding": "gzip"}, ""),
        (gzip.compress(b'[{"id":1},{"id":2}]'), {}, ""),
        (gzip.compress(b'{"a":[{"id":1},{"id":2}]}'), {}, "records: a"),
        ('{"a":[{"id":1},{"id":2}]}'.encode("utf-16"), {}, "records: a\nencoding: utf-16"),
        ("<a><b><id>1</id></b><b><id>2</id></b></a>", {"Content-Type": "application/xml"}, "records: a.b"),
        (parquet(), {}, "format: parquet"),
        (zipped(), {}, ""),
        ({"results": [{"items": [{"id": 1}, {"id": 2}]}]}, {}, "records: results.0.items"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_replies_are_read_in_any_format(api, load, body, headers, setting):
    api.on("/items", Reply(body, headers=headers))
    assert load(setting) == [1, 2]


def test_a_reply_can_be_kept_as_a_raw_file(api, project):
    api.on("/report", Reply(content := gzip.compress(bytes(range(256)))))
    project.configure(f"jobs: {{report: {{from: {{url: '{api.url}/report', format: raw}}, to: {{files: out/r.gz}}}}}}")
    project("run")
    assert (project.root / "out/r.gz").read_bytes() == content


def test_numbers_arrive_exactly(api, load, project):
    api.on("/items", '[{"id": 9007199254740993, "price": 12345678901234567.89}]')
    assert load() == [9007199254740993]
    assert Decimal(project.rows("select price::text from items")[0][0]) == Decimal("12345678901234567.89")


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_reply_too_large_for_memory_is_read_from_disk(api, load, wrapped):
    records = [{"id": id, "text": "x" * 100_000} for id in range(180)]
    api.on("/items", json.dumps({"data": records} if wrapped else records))
    assert load("records: data" * wrapped) == list(range(180))


def test_a_missing_path_shows_the_start_of_the_reply(api, load):
    api.on("/items", {"result": [{"id": 1}]})
    text = load.fails("records: results")
    assert "Did you mean `result`?" in text
    assert '{"result": [{"id": 1}]}' in text


def test_an_api_may_be_declared_to_leave_out_an_empty_list(api, load):
    api.on("/items", {"data": [{"id": 1}], "next": "a"}, {})
    assert load("records: data\nmissing_records: empty\npaginate: {cursor: next, param: after}") == [1]


def test_a_wrapper_is_not_loaded_as_one_row(api, load):
    api.on("/items", {"data": [{"id": 1}], "next": "/items?page=2"})
    assert "Set `records: data` and `paginate: {next_url: next}`" in load.fails()


def test_one_record_is_one_row(api, load):
    api.on("/items", {"id": 7, "total": 250, "done": False, "next": 8, "lines": [{"sku": "a"}]})
    assert load() == [7]


@pytest.mark.parametrize("setting", ["", "format: csv", "format: jsonl"])
def test_an_error_is_not_loaded_as_data(api, load, setting):
    api.on("/items", {"error": "quota", "message": "try tomorrow"})
    assert "try tomorrow" in load.fails(setting)


@pytest.mark.parametrize(
    ("reply", "setting", "message"),
    [
        (Reply(b"[]", headers={"Content-Length": 11 * 10**9}, cut=2, fault="stall"), "", "raise `max_size`"),
        (Reply(b" " * 3000, headers={"Content-Length": None}), "max_size: 2KB", "limit of 2,000 bytes"),
        (Reply(gzip.compress(bytes(2**20)) * 200, headers={"Content-Encoding": "gzip"}), "", "500 times"),
        (Reply("[" * 100_000 + "]" * 100_000), "", "limit of 100 levels"),
        (Reply('[{"a":' + "[" * 200 + "]" * 200 + "}]"), "", "limit of 100 levels"),
        (Reply(b""), "", "The reply is empty"),
        (Reply([], status=202), "", "not ready"),
        (Reply("id\n1\n", 206, {"Content-Range": "bytes 0-4/100"}), "format: csv", "only a part"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_reply_past_a_limit_or_with_no_data_is_refused_once(api, load, reply, setting, message):
    api.on("/items", reply)
    assert message in load.fails(setting)
    assert len(api.requests) == 1


def test_values_stay_values_in_every_part_of_a_request(api, load, project):
    value = 'a/b?c=d&e#f "é" ${x}'
    api.on("/items/*", [{"id": 1}])
    parts = "query: {q: '${v}', tag: [x, y]}\nheaders: {X-V: '${v}'}\njson: {v: '${v}', n: 1.10}"
    load.configure(parts, "params: {v: ''}", url="API/items/${v}")
    project("run", "-p", f"v={value}")
    (request,) = api.requests
    assert request.path == "/items/a%2Fb%3Fc%3Dd%26e%23f%20%22%C3%A9%22%20%24%7Bx%7D"
    assert request.pairs == [("q", value), ("tag", "x"), ("tag", "y")]
    assert request.headers["X-V"].encode("latin-1").decode() == value
    assert request.json["v"] == value
    assert request.body.endswith(b'"n":1.10}')


def test_a_path_goes_under_the_connection(api, load):
    api.on("/v2/items", [{"id": 1}])
    assert load("connection: shop\nquery: {a: b}", url="/items", top="connections: {shop: 'API/v2/?version=3'}") == [1]
    assert api.requests[0].target == "/v2/items?version=3&a=b"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("paginate: {cursor: next}", "needs `param`"),
        ("paginate: {offset: o, page: p}", "two ways"),
        ("paginate: {offset: o, limit: 100, size: 100}", "name, not its value"),
        ("paginate: {cursor: n, param: 'json:after'}", "a GET has none"),
        ("rate: fast", "not a rate"),
        ("auth: {beerer: x}", "Did you mean `bearer`?"),
        ("auth: {oauth2: {token_url: API, client_id: a}}", "needs a `client_secret`"),
        ("headers: {'X Y': a}", "header's name"),
        ("json: {a: 1}\nform: {a: 1}", "one body"),
        ("before: [{name: a, url: 'API/${b.id}'}, {name: b, url: API}]", "has no reply by then"),
        ("before: [{url: /login}]", "path under a `connection`"),
        ("statuses: {empty: 404, failed: 404}", "404 is in more than one of"),
    ],
)
def test_validate_finds_mistakes(load, project, setting, message):
    load.configure(setting)
    assert message in project("validate", status=2).text


def test_a_lone_message_is_a_row_only_if_the_job_says_so(api, load, project):
    for message in ("API rate limit exceeded", "hello"):
        api.on("/items", {"message": message})
        assert message in load.fails("attempts: 1")
    load.configure('records: "."')
    project("run")
    assert project.rows("select message from items") == [("hello",)]


def test_a_web_page_is_kept_raw_only_under_an_html_name(api, project):
    api.on("/report", Reply("<html>Sign in</html>", headers={"Content-Type": "text/html"}))
    project.configure(f"jobs: {{report: {{from: {{url: '{api.url}/report', format: raw}}, to: {{files: o/r.csv}}}}}}")
    assert "HTML page" in project("run", status=1).text
    assert not (project.root / "o/r.csv").exists()
    project.edit("r.csv", "r.html")
    project("run")
    assert project.lines("o/r.html") == ["<html>Sign in</html>"]


@pytest.mark.parametrize(
    ("text", "kind", "encoding", "setting"),
    [
        ("n\nMüller\n", "text/csv; charset=ISO-8859-1", "latin-1", ""),
        ('[{"n": "Müller"}]', 'application/json; charset="UTF-16"', "utf-16", ""),
        ("<a><b><n>Müller</n></b></a>", "text/xml; charset=ISO-8859-1", "latin-1", "records: b"),
        ("n\nMüller\n", "text/csv; charset=ISO-8859-1", "utf-8", "encoding: utf-8"),
        ("n\nMüller\n", "text/csv; charset=binary", "utf-8", ""),
    ],
)
def test_the_declared_charset_is_the_default_encoding(api, load, project, text, kind, encoding, setting):
    api.on("/items", Reply(text.encode(encoding), headers={"Content-Type": kind}))
    load.configure(setting)
    project("run")
    assert project.rows("select n from items") == [("Müller",)]


@pytest.mark.parametrize(
    "body",
    ["json: {k: '${env.K}'}", "json: {login: [{password: Lit7pLm9Zw}]}", "form: {password: Lit7pLm9Zw}"],
)
def test_a_secret_in_a_body_that_the_server_quotes_is_masked(api, load, monkeypatch, body):
    monkeypatch.setenv("K", 'Qx"\\7pLm9Zw')
    api.on("/items", lambda request: Reply({"error": f"bad {request.body.decode()}"}, 400))
    said = load.fails(body)
    assert "***" in said
    assert "7pLm9Zw" not in said + load.everything_kept()


@pytest.mark.parametrize(
    ("reply", "setting"),
    [
        ({"status": "error", "message": "No such day", "correlationId": "a1"}, ""),
        ([{"errorCode": "INVALID_FIELD", "message": "No such day"}], ""),
        ({"error": "No such day"}, 'records: "."'),
        ({"data": {"error": "No such day"}}, "records: data"),
        (Reply("Error: No such day", headers={"Content-Type": "text/csv"}), ""),
    ],
)
def test_an_error_fails_a_first_load(api, load, reply, setting):
    api.on("/items", reply)
    assert "No such day" in load.fails(setting)


def test_nan_in_a_reply_is_named(load, api):
    api.on("/items", '{"data": [{"id": NaN}]}')
    assert "`NaN` is not valid JSON" in load.fails("records: data")


def test_the_tables_columns_show_that_a_csv_reply_has_no_header(load, api):
    api.on("/items", "id,city\nAnn,Oslo\n", "Bo,Rome\nCy,Bern\n")
    assert load("format: csv") == ["Ann"]
    assert "`names: [id, city]`" in load.project("run", status=1).text
