"""An API and a PostgreSQL server, on loopback."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def api(pages: Path, delay: float) -> Iterator[str]:
    """Serves pages that were written beforehand, so that it takes next to no CPU from the contenders."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            query = dict(parse_qsl(urlsplit(self.path).query))
            page = pages / f"{int(query.get('after') or query.get('offset') or 0)}.json"
            time.sleep(delay)
            with (page if page.exists() else pages / "empty.json").open("rb") as body:
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(os.fstat(body.fileno()).st_size))
                self.end_headers()
                self.connection.sendfile(body)

        def log_message(self, *_) -> None:
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Postgres:
    def __init__(self, address: str) -> None:
        self._address = address

    def url(self, database: str) -> str:
        return f"{self._address}/{database}"

    def psql(self, database: str, *statements: str) -> list:
        commands = (f"--command={statement}" for statement in statements)
        return [_program("psql"), "-XqAt", "--set=ON_ERROR_STOP=1", *commands, self.url(database)]

    def run(self, database: str, *statements: str) -> str:
        return subprocess.run(self.psql(database, *statements), check=True, stdout=subprocess.PIPE, text=True).stdout

    def empty(self, database: str) -> None:
        drop = f"drop database if exists {database}"
        self.run("postgres", "set client_min_messages = warning", drop, f"create database {database}", "checkpoint")


@contextmanager
def postgres() -> Iterator[Postgres]:
    """With the default settings, so commits reach the disk."""
    with tempfile.TemporaryDirectory(prefix="tidebook-bench-postgres-") as folder:
        options = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        if not os.geteuid():  # PostgreSQL will not run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        Path(folder, "password").write_text(password := secrets.token_hex())
        Path(folder, "password").chmod(0o644)
        setup = ["-U", "bench", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run([_program("initdb"), "-D", "data", *setup], **options)
        settings = f"-p {port} --listen_addresses=127.0.0.1 --unix_socket_directories= --timezone=UTC"
        subprocess.run([_program("pg_ctl"), "start", "-D", "data", "-l", "log", "-o", settings], **options)
        try:
            yield Postgres(f"postgresql://bench:{password}@127.0.0.1:{port}")
        finally:
            subprocess.run([_program("pg_ctl"), "stop", "-D", "data", "-m", "immediate"], **options)


def _program(name: str) -> str:
    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))), os.environ["PATH"]]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise SystemExit(f"This case needs PostgreSQL's `{name}`. Install PostgreSQL, or name other cases.")
