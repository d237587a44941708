import ssl
from base64 import b64encode

import pytest
import trustme

from support.api import Api, Reply

KEY = "s3cr3t/k+y=="
ROWS = [{"id": 1}]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("KEY", KEY)


def basic(text):
    return f"Basic {b64encode(text.encode()).decode()}"


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ("{bearer: '${env.KEY}'}", "Authorization", f"Bearer {KEY}"),
        ("{basic: {user: é, password: '${env.KEY}'}}", "Authorization", basic(f"é:{KEY}")),
        ("{basic: {user: '${env.KEY}'}}", "Authorization", basic(f"{KEY}:")),
        ("{header: X-Shop, value: '${env.KEY}'}", "X-Shop", KEY),
    ],
)
def test_credentials_are_sent_and_never_kept(api, load, auth, header, value):
    api.on("/items", lambda request: Reply({"echo": request.headers[header]}, 401))
    said = load.fails(f"auth: {auth}")
    assert api.requests[0].headers[header] == value
    assert "Check `auth`" in said
    assert value.split()[-1] not in said + load.everything_kept()


def test_a_login_in_the_url_is_basic_authentication(api, load):
    api.on("/items", ROWS)
    load(url=api.url.replace("//", "//etl:${env.KEY}@") + "/items")
    assert api.requests[0].headers["Authorization"] == basic(f"etl:{KEY}")
    assert "s3cr3t" not in load.everything_kept()


@pytest.mark.parametrize(
    "setting",
    [
        "auth: {query: k, value: '${env.KEY}'}",
        f"auth: {{query: k, value: '{KEY}'}}",
        "query: {k: '${env.KEY}'}",
        f"query: {{api_key: '{KEY}'}}",
    ],
)
@pytest.mark.parametrize("padding", [0, 280])
def test_a_key_in_the_query_that_a_400_echoes_is_kept_nowhere(api, load, project, setting, padding):
    api.on("/items", lambda request: Reply(f"{'x' * padding} bad {request.target} {request.pairs[0][1]}", 400))
    said = load.fails(setting) + project("status", status=None).text + project("logs").text
    assert list(api.requests[0].query.values()) == [KEY]
    assert "400" in said
    assert "s3cr" not in said + load.everything_kept()


def test_a_key_in_the_query_goes_with_every_page_once(api, load):
    def linking(link):
        return Reply([{"id": len(link)}], headers={"Link": f"<{link}>; rel=next"})

    api.on("/items", linking("?p=2"), linking("?p=3&k=stale"), ROWS)
    load("auth: {query: k, value: '${env.KEY}'}")
    assert [[value for name, value in request.pairs if name == "k"] for request in api.requests] == [[KEY]] * 3


@pytest.mark.parametrize("auth", ["{bearer: '${env.KEY}'}", "{query: k, value: '${env.KEY}'}"])
@pytest.mark.parametrize("way", ["redirect", "link", "next_url", "step"])
def test_no_credential_goes_to_another_origin(api, other, load, auth, way):
    def lead_away(request):
        away = f"{other.url}{request.target}"  # A server may well copy the query, key and all.
        headers = {"Set-Cookie": "sid=s3cr3t-cookie", "Location": away, "Link": f"<{away}>; rel=next"}
        return Reply({"data": ROWS, "next": away}, 302 if way == "redirect" else 200, headers)

    api.on("/items", lead_away)
    other.on("/items", {"data": [{"id": 2}]})
    more = {"next_url": "paginate: {next_url: next}", "step": "before: [{name: ask, url: /items}]"}.get(way, "")
    top = f"connections: {{shop: {{url: API, auth: {auth}, headers: {{X-Tenant: s3cr3t-a}}}}}}"
    source = f"connection: shop\nrecords: data\nheaders: {{X-Custom: s3cr3t-b}}\n{more}"
    assert 2 in load(source, url="${ask.next}" if way == "step" else "/items", top=top)
    assert str(api.requests[0].headers).count("s3cr3t-") == 2
    assert "s3cr3t" not in str(other.requests[0].headers) + other.requests[0].target


def test_an_address_from_a_reply_gets_no_credentials_unless_its_origin_is_named(api, other, load):
    api.on("/ask", {"url": f"{other.url}/items"})
    other.on("/items", lambda request: ROWS if request.headers["Authorization"] else Reply(status=401))
    source = "auth: {bearer: '${env.KEY}'}\nbefore: [{name: ask, url: API/ask}]"
    assert "add that to `origins`" in load.fails(source, url="${ask.url}")
    assert api.requests[0].headers["Authorization"]
    assert load(f"{source}\norigins: ['{other.url}']", url="${ask.url}") == [1]


def test_a_body_is_not_sent_on_to_another_origin(api, other, load):
    api.on("/items", Reply(status=307, headers={"Location": f"{other.url}/items"}))
    assert "another origin" in load.fails("form: {password: '${env.KEY}'}")
    assert not other.requests


def test_a_redirect_within_the_origin_keeps_the_credentials(api, load):
    api.on("/items", Reply(status=301, headers={"Location": "/v2/items"}))
    api.on("/v2/items", ROWS)
    assert load("auth: {bearer: '${env.KEY}'}") == [1]
    assert api.requests[1].headers["Authorization"] == f"Bearer {KEY}"


@pytest.fixture
def authority(project):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(project.root / "ca.pem")
    authority.issue_cert("etl@example.com").private_key_and_cert_chain_pem.write_to_path(project.root / "etl.pem")
    return authority


def secure_api(authority, name="127.0.0.1", *, wants_certificate=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED if wants_certificate else ssl.CERT_NONE
    server = Api(context)
    server.on("/items", ROWS)
    return server


def test_tls_is_verified_against_the_named_authority(authority, load):
    with secure_api(authority) as server:
        assert "tls: {ca: FILE}" in load.fails(url=f"{server.url}/items")
        assert not server.requests
        assert load("tls: {ca: ca.pem}", url=f"{server.url}/items") == [1]


def test_a_certificate_for_another_name_is_refused(authority, load):
    with secure_api(authority, "shop.example.com") as server:
        assert "mismatch" in load.fails("tls: {ca: ca.pem}", url=f"{server.url}/items")


def test_a_client_certificate_is_shown_to_its_own_origin_only(authority, load):
    mutual = "tls: {ca: ca.pem, cert: etl.pem}\nattempts: 1"
    with secure_api(authority, wants_certificate=True) as own, secure_api(authority, wants_certificate=True) as away:
        own.on("/away", Reply(status=302, headers={"Location": f"{away.url}/items"}))
        load.fails("tls: {ca: ca.pem}\nattempts: 1", url=f"{own.url}/items")
        load.fails(mutual, url=f"{own.url}/away")
        assert own.to("/away")
        assert not away.requests
        assert "Cannot load" in load.fails("tls: {cert: absent.pem}", url=f"{own.url}/items")
        assert load(mutual, url=f"{own.url}/items") == [1]
