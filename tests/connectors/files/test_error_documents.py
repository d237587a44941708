"""A failed download leaves the server's error in the file. A first load has no columns to compare it with."""

import gzip

import pytest

from tidebook.formats.error_documents import detect_error_document

ERRORS = {
    "plain": '{"error": "Unauthorized"}',
    "github": '{"message": "Not Found", "documentation_url": "https://docs.github.com/rest", "status": "404"}',
    "slack": '{"ok": false, "error": "missing_scope", "needed": "channels:read", "provided": "identify"}',
    "google": '{"error": {"code": 403, "message": "The caller has no permission", "status": "PERMISSION_DENIED"}}',
    "salesforce": '[{"message": "Session expired or invalid", "errorCode": "INVALID_SESSION_ID"}]',
    "jira": '{"errorMessages": ["The value \'X\' does not exist for the field \'project\'."], "errors": {}}',
    "hubspot": '{"status": "error", "message": "No", "correlationId": "a1", "category": "VALIDATION_ERROR"}',
    "notion": '{"object": "error", "status": 400, "code": "validation_error", "message": "x", "request_id": "1"}',
    "zendesk": '{"error": "RecordNotFound", "description": "Not found"}',
    "elasticsearch": '{"error": {"type": "index_not_found_exception"}, "status": 404}',
    "graphql": '{"data": null, "errors": [{"message": "boom"}], "extensions": {"cost": 1}}',
    "odata": '{"odata.error": {"code": "", "message": {"value": "No"}}}',
    "spring": '{"timestamp": "2026-01-01T00:00:00Z", "status": 500, "error": "Internal Server Error", "path": "/a"}',
    "problem": '{"type": "about:blank", "title": "Not Found", "status": 404}',
    "django": '{"detail": "Authentication credentials were not provided."}',
    "gateway": '{"message": "Endpoint request timed out"}',
    "jsend": '{"status": "fail", "message": "date is required"}',
    "note": '{"Information": "Our standard API rate limit is 25 requests per day."}',
    "s3": '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>',
    "soap": '<s:Envelope xmlns:s="x"><s:Body><s:Fault><faultstring>No</faultstring></s:Fault></s:Body></s:Envelope>',
}
RECORDS = [
    '{"id": 1, "error": "timeout"}',
    '{"host": "a", "status": 500, "message": "Internal Server Error"}',
    '{"status": "ok", "message": "Nothing was forbidden", "visits": 3}',
    '{"errors": 3, "warnings": 1}',
    '{"error": 0.03, "timestamp": "2026-01-01"}',
    '{"error": null, "status": "paid"}',
    '{"status": 404, "path": "/a"}',
    '{"code": 500, "description": "Widget"}',
    '{"title": "Forbidden Planet", "type": "film"}',
    '{"message": "hello"}',
    '[{"status": "error", "message": "disk full"}]',
    '{"error": "a"}\n{"error": "b"}',
    "<errors><error><id>1</id></error></errors>",
]


@pytest.mark.parametrize("service", ERRORS)
def test_the_errors_of_well_known_services_are_recognised(service):
    assert detect_error_document(ERRORS[service].encode())


@pytest.mark.parametrize("record", RECORDS)
def test_a_record_that_mentions_an_error_is_data(record):
    assert not detect_error_document(record.encode())


def configure(project, name, source="", job=""):
    project.configure(f"jobs: {{t: {{from: {{files: {name}, {source}}}, to: {{table: t}}, retry: 1, {job}}}}}")


@pytest.mark.parametrize(
    ("name", "content", "source"),
    [
        ("a.json", ERRORS["plain"], ""),
        ("a.json", '{"data": [], "error": "Unauthorized"}', "records: data"),
        ("a.json", ERRORS["plain"].encode("utf-16"), "encoding: utf-16, records: '.'"),
        ("a.jsonl.gz", gzip.compress(ERRORS["salesforce"].encode()), ""),
        ("a.csv", ERRORS["github"], ""),
        ("a.csv", ERRORS["s3"], ""),
        ("a.csv", "404: Not Found", ""),
        ("a.csv", "Not Found", ""),
        ("a.csv", "Sorry, we could not process your request.\n", ""),
        ("a.csv", "java.io.IOException: closed\n  at a.B(B.java:1)\n  at a.C(C.java:2)\n", ""),
        ("a.txt", "Internal Server Error\n", "widths: {id: 10, name: 20}"),
        ("a.jsonl", '"Unauthorized"\n', ""),
        ("a.csv", "Rate limit exceeded, try tomorrow\n", ""),
        ("a.csv", "code;error\n401;Unauthorized\n", ""),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:20],
)
def test_an_error_fails_a_first_load(project, name, content, source):
    configure(project, name, source)
    project.write(name, content)
    assert "may be an error message" in project("run", status=1).text


@pytest.mark.parametrize(
    ("name", "content", "source", "job"),
    [
        ("a.csv", "day,error\n2026-01-01,timeout\n", "", ""),
        ("a.csv", "404 errors by page\n\npage,hits\n/a,3\n", "", ""),
        ("a.txt", "404 Smith\n", "widths: {id: 4, name: 20}", ""),
        ("a.json", '{"errors": [{"line": 7}]}', "records: errors", ""),
        ("a.json", ERRORS["zendesk"], "", "columns: {error: text, description: text}"),
    ],
)
def test_one_real_row_loads(project, name, content, source, job):
    configure(project, name, source, job)
    project.write(name, content)
    project("run")
    assert project.rows("select count(*) from t") == [(1,)]


def test_a_declared_column_that_errors_have_too_does_not_let_one_in(project):
    configure(project, "a.json", job="columns: {id: bigint, status: text}")
    project.write("a.json", '{"status": "error", "message": "No"}')
    assert "may be an error message" in project("run", status=1).text
