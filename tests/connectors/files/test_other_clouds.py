"""No GCS or Azure server is at hand, so these only show that the settings make the requests that they should."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest


class OneFile(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers.get("Authorization", "").partition(":")[0]))
        self.send_response(200)
        for name, value in {"Content-Length": 5, "ETag": '"1"', "Last-Modified": self.date_time_string(0)}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"id\n1\n")

    def log_message(self, *args):
        pass


@pytest.mark.parametrize(
    ("settings", "authorization"),
    [
        ({"url": "gs://lake/in", "anonymous": True}, ""),
        ({"url": "az://lake/in", "account": "acme", "access_key": "c2VjcmV0LWtleQ=="}, "SharedKey acme"),
    ],
)
def test_a_file_is_read_with_the_connections_settings(project, settings, authorization):
    with ThreadingHTTPServer(("127.0.0.1", 0), OneFile) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        connection = {**settings, "endpoint": f"http://127.0.0.1:{server.server_port}"}
        job = {"from": {"connection": "c", "files": "a.csv"}, "to": {"table": "t"}}
        project.configure(json.dumps({"connections": {"c": connection}, "jobs": {"load": job}}))
        project("run")
        server.shutdown()
    assert project.rows("select id from t") == [(1,)]
    assert {(unquote(path), scheme) for path, scheme in server.requests} == {("/lake/in/a.csv", authorization)}
