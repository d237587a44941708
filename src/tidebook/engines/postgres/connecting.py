"""From a PostgreSQL URL to a connection, and the settings that Tidebook works with."""

import os
from typing import Any

import psycopg
from psycopg.sql import quote

from tidebook.engines.address import Address
from tidebook.errors import Failure, Transient

RUNNER_PATTERN = "tidebook:[0-9a-f]{8}:[0-9]+@"
"""Finds the process in the `application_name` of any of Tidebook's sessions."""

_SETTINGS = {
    "datestyle": "ISO",
    "intervalstyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "client_encoding": "UTF8",
    "standard_conforming_strings": "on",
}
"""So that values are spelt the same, whatever the defaults of the server and the user."""

_LASTING = ("authentication", "password", "does not exist", "no such database", "pg_hba.conf", "permission denied")
_RANDOM = os.urandom(4).hex()


def this_runner() -> str:
    return f"tidebook:{_RANDOM}:{os.getpid()}@"


def application_name(address: Address) -> str:
    """The URL's own, if it has one, and then this process. The server keeps 63 bytes."""
    given = str(psycopg.conninfo.conninfo_to_dict(address.url).get("application_name", ""))
    return f"{given.encode()[:32].decode(errors='ignore')} {this_runner()}{os.uname().nodename}".lstrip()


def connect(address: Address) -> psycopg.Connection[Any]:
    try:
        options: dict[str, Any] = {"connect_timeout": 30, **psycopg.conninfo.conninfo_to_dict(address.url)}
        options |= {"application_name": application_name(address), "client_encoding": "UTF8"}
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except psycopg.Error as error:
        raise cannot_connect(address, error) from None


def cannot_connect(address: Address, error: psycopg.Error) -> Failure:
    passing = isinstance(error, psycopg.OperationalError) and not any(sign in str(error) for sign in _LASTING)
    return (Transient if passing else Failure)(f"Cannot connect to {address.label}: {error}")


def settings_sql(scope: str, **more: str) -> str:
    """`scope` is `session` or `local`. These are no queries, so a user's `set transaction` may still follow."""
    return "; ".join(f"set {scope} {name} = {quote(value)}" for name, value in (_SETTINGS | more).items())
