"""Detecting a connection pooler, such as PgBouncer, in front of PostgreSQL."""

from typing import Any

import psycopg


def is_pooled(connection: psycopg.Connection[Any]) -> bool:
    """Whether the connection goes through a pooler, so that session state may not outlast a transaction.

    A pooler has to route cancel requests, so it gives its clients a process id that differs from the server's.
    """
    return bool(connection.execute("select pg_backend_pid()").fetchall()[0][0] != connection.info.backend_pid)
