import pytest

from support.api import Reply
from support.project import wait_until

EXPORT = """
    before:
      - {name: export, method: POST, url: API/exports, json: {kind: items}}
      - name: poll
        url: API/exports/${export.id}
        until: {path: status, matches: complete, fails: [failed, aborted], every: PT0.01S, timeout: PT20S}
    format: csv
"""
IMPATIENT = EXPORT.replace("PT20S", "PT0.05S")
DOWNLOAD = {"url": "${poll.file}"}
COMPLETE = {"status": "complete", "file": "/files/1"}


@pytest.fixture
def exports(api):
    api.on("POST /exports", lambda request: Reply({"id": f"export-{len(api.to('/exports'))}"}, 202))
    api.on("/files/1", "id\n1\n")
    return lambda: [request.headers["Idempotency-Key"] for request in api.to("/exports")]


def test_until_matches_the_whole_value(api, exports, load):
    api.on("/exports/*", {"status": "incomplete"}, Reply(status=202), {"status": "complete soon"}, COMPLETE)
    assert load(EXPORT, **DOWNLOAD) == [1]
    assert len(api.to("/exports/export-1")) == 4


def test_after_a_crash_the_export_is_polled_again_and_not_requested_again(api, exports, load, project):
    api.on("/exports/*", {"status": "running"})
    load.configure(EXPORT, **DOWNLOAD)
    process = project.start("run")
    wait_until(lambda: api.to("/exports/*"))
    process.kill()
    process.wait()
    api.on("/exports/*", COMPLETE)
    assert load(EXPORT, **DOWNLOAD) == [1]
    assert len(exports()) == 1
    load(EXPORT, **DOWNLOAD)
    assert len(set(exports())) == 2


def test_a_wait_times_out_and_the_next_run_goes_on_waiting(api, exports, load):
    api.on("/exports/*", {"status": "running"})
    assert "`status` is `running` and not `complete`" in load.fails(IMPATIENT, **DOWNLOAD)
    api.on("/exports/*", COMPLETE)
    assert load(IMPATIENT, **DOWNLOAD) == [1]
    assert len(exports()) == 1


def test_a_failed_export_is_requested_anew_under_another_key(api, exports, load):
    api.on("/exports/export-1", {"status": "aborted", "why": "disk full"})
    api.on("/exports/export-2", COMPLETE)
    assert "disk full" in load.fails(EXPORT, **DOWNLOAD)
    assert load(EXPORT, **DOWNLOAD) == [1]
    assert len(set(exports())) == 2


def test_an_export_that_has_expired_meanwhile_is_requested_anew(api, exports, load):
    api.on("/exports/export-1", {"status": "running"})
    load.fails(IMPATIENT, **DOWNLOAD)
    api.on("/exports/export-1", Reply(status=410))
    api.on("/exports/export-2", COMPLETE)
    assert load(IMPATIENT, **DOWNLOAD) == [1]


@pytest.mark.parametrize(
    ("started", "polled"),
    [({"queue": "full"}, None), ({"id": 1}, {"note": "unknown"}), ({"id": 1}, Reply({"note": "unknown"}, 400))],
    ids=["no id", "no status", "refused"],
)
def test_an_export_that_leads_nowhere_is_not_used_again(api, exports, load, started, polled):
    api.on("POST /exports", started, {"id": 2})
    api.on("/exports/1", polled)
    api.on("/exports/2", COMPLETE)
    load.fails(EXPORT, **DOWNLOAD)
    assert load(EXPORT, **DOWNLOAD) == [1]
    assert len(set(exports())) == 2


def test_a_step_that_answers_with_an_error_stops_the_load(api, load):
    api.on("POST /refresh", {"error": "quota"})
    api.on("/items", [{"id": 1}])
    assert "quota" in load.fails("before: [{method: POST, url: API/refresh}]")


def test_an_export_whose_rows_are_bad_is_not_used_again(api, exports, load):
    api.on("/exports/*", COMPLETE)
    api.on("/files/1", "id\n1,2\n", "id\n1\n")
    load.fails(EXPORT, **DOWNLOAD)
    assert load(EXPORT, **DOWNLOAD) == [1]
    assert len(exports()) == 2


def test_an_export_from_within_grace_does_not_settle_the_window(api, exports, load, project):
    api.on("/exports/*", {"status": "running"})
    source = IMPATIENT.replace("items}", "'${window.start}'}")
    load.configure(source, "window: {start: 2026-01-01, end: 2026-01-01, every: day, grace: P3D}", **DOWNLOAD)
    project("run", "--now", "2026-01-02", status=1)
    api.on("/exports/*", COMPLETE)
    project("run", "--now", "2026-01-09")
    assert len(exports()) == 2


def test_a_retry_of_the_unit_does_not_request_the_export_again(api, exports, load):
    api.on("/exports/*", Reply(status=500), COMPLETE)
    assert load(EXPORT + "    attempts: 1", "retry: {attempts: 2, wait: PT0S}", **DOWNLOAD) == [1]
    assert len(exports()) == 1


def test_a_misspelt_until_path_fails_at_once(api, exports, load):
    api.on("/exports/*", {"state": "running"})
    assert "Check `until.path`" in load.fails(EXPORT, **DOWNLOAD)


def test_a_reply_is_read_in_its_charset(api, load):
    api.on("/who", Reply('{"name": "Zoë"}'.encode("latin-1"), headers={"Content-Type": "text/json; charset=latin-1"}))
    api.on("/items", lambda request: [{"id": request.query["name"]}])
    assert load("before: [{name: who, url: API/who}]\nquery: {name: '${who.name}'}") == ["Zoë"]


def test_headers_of_a_reply_are_variables(api, load):
    api.on("POST /ask", Reply(status=202, headers={"Location": "items", "X-Job-Id": "7"}))
    api.on("/items", lambda request: [{"id": int(request.query["job"])}])
    source = "before: [{name: ask, method: POST, url: API/ask}]\nquery: {job: \"${ask.headers['X-Job-ID']}\"}"
    assert load(source, url="${ask.headers.location}") == [7]


@pytest.mark.parametrize("by", ["cookie", "token"])
def test_each_attempt_signs_in_afresh_and_keeps_no_secret(api, exports, load, by):
    def current():
        return f"s3cr3t-session-{len(api.to('/login'))}"

    def sign_in(request):
        if by == "token":
            return {"value": current()}
        return Reply(status=302, headers={"Set-Cookie": f"sid={current()}; Path=/", "Location": "/home"})

    def poll(request):
        if current() not in str(request.headers):
            return Reply(status=401)
        return COMPLETE if len(api.to("/login")) > 1 else {"status": "running", "for": current()}

    api.on("POST /login", sign_in)
    api.on("GET /home", "<html>Welcome</html>")
    api.on("/exports/*", poll)
    source = IMPATIENT.replace("before:", "before:\n      - {name: login, url: API/login, form: {user: etl}}")
    source += "    auth: {bearer: '${login.value}'}" * (by == "token")
    assert "s3cr3t" not in load.fails(source, **DOWNLOAD) + load.everything_kept()
    assert load(source, **DOWNLOAD) == [1]
    assert len(exports()) == 1
