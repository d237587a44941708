"""An empty database of each kind. A server is started when it is first needed, and serves the whole test session."""

import os
import pwd
import signal
import sqlite3
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

from support.project import wait_until
from support.servers import free_port, program, serving, shared

PASSWORD = "p@ss/w:rd"
KINDS = ["duckdb", "sqlite", *(pytest.param(kind, marks=pytest.mark.server) for kind in ("postgresql", "mariadb"))]


class Database:
    """Reached with the database's own driver, so that what a test sets up or sees does not depend on Tidebook."""

    def __init__(self, kind, url, connect):
        self.kind, self.url, self.connect = kind, url, connect

    def __call__(self, *statements):
        """Run statements, and return the rows of the last."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []


def new_database(request, kind, folder):
    """`folder` is where a database that is a file goes."""
    if kind == "duckdb":
        from tidebook.connectors.rows import connect_duckdb

        return Database(kind, f"duckdb:///{folder}/test.duckdb", lambda: connect_duckdb(folder / "test.duckdb"))
    if kind == "sqlite":
        path = folder / "test.sqlite"
        return Database(kind, f"sqlite:///{path}", lambda: sqlite3.connect(path, isolation_level=None))
    server, name = shared(request, kind, lambda: _server(kind)), f"test_{uuid.uuid4().hex[:12]}"
    server(None)(f"create database {name}")
    return server(name)


@contextmanager
def _server(kind):
    # Not under pytest's own folder, which a server that has given up root's rights cannot enter.
    with (
        tempfile.TemporaryDirectory(prefix=f"tidebook-{kind}-") as folder,
        {"postgresql": _postgresql, "mariadb": _mariadb}[kind](Path(folder), free_port()) as server,
    ):
        yield server


def _unprivileged(folder):
    """Options for a process that owns the folder. Neither server will run as root."""
    if os.geteuid():
        return {"cwd": folder}
    user = pwd.getpwnam("nobody")
    os.chown(folder, user.pw_uid, user.pw_gid)
    return {"cwd": folder, "user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def _answers(database):
    try:
        return database("select 1")
    except Exception:
        return None


@contextmanager
def _postgresql(folder, port):
    import psycopg

    def database(name):
        url = f"postgresql://etl:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/{name or 'postgres'}"
        return Database("postgresql", url, lambda: psycopg.connect(url, autocommit=True))

    options = _unprivileged(folder)
    (folder / "password").write_text(PASSWORD)
    (folder / "password").chmod(0o644)
    setup = ["-D", "data", "-U", "etl", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--locale=C", "--no-sync"]
    subprocess.run([program("initdb"), *setup], check=True, capture_output=True, **options)
    # An odd zone, so that no test passes only because the server is in UTC.
    settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "timezone=Asia/Kathmandu"]
    command = [program("postgres"), "-D", "data", "-p", port, *(f"--{setting}" for setting in settings)]
    with serving(command, port, folder / "log", **options) as process:
        wait_until(lambda: _answers(database(None)))
        yield database
        process.send_signal(signal.SIGINT)  # SIGTERM would wait for every client to leave.


@contextmanager
def _mariadb(folder, port):
    import pymysql

    def database(name):
        url = f"mariadb://etl:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/{name or ''}"
        login = {"host": "127.0.0.1", "port": port, "user": "etl", "password": PASSWORD, "database": name}
        return Database("mariadb", url, lambda: pymysql.connect(**login, autocommit=True, ssl_disabled=True))

    options = _unprivileged(folder)
    common = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", "--innodb-log-file-size=8M"]
    subprocess.run(
        [program("mariadb-install-db"), *common, "--skip-test-db"], check=True, capture_output=True, **options
    )
    (folder / "init.sql").write_text(f"grant all on *.* to etl@'127.0.0.1' identified by '{PASSWORD}';\n")
    (folder / "init.sql").chmod(0o644)
    settings = [
        *("bind-address=127.0.0.1", f"port={port}", f"socket={folder}/socket", f"init-file={folder}/init.sql"),
        *("skip-name-resolve", "innodb-flush-log-at-trx-commit=2", "debug-no-sync", "default-time-zone=+05:45"),
    ]
    command = [program("mariadbd"), *common, *(f"--{setting}" for setting in settings)]
    with serving(command, port, folder / "log", **options):
        wait_until(lambda: _answers(database(None)))
        yield database
