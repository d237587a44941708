"""Connects to PostgreSQL, and defines the session settings that Tidebook relies on."""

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
"""These make values print the same, whatever the defaults of the server and the user."""

_PERMANENT_ERRORS = (
    "authentication",
    "password",
    "does not exist",
    "no such database",
    "pg_hba.conf",
    "permission denied",
)
_RANDOM = os.urandom(4).hex()


def this_runner() -> str:
    """The part of `application_name` that identifies this process."""
    return f"tidebook:{_RANDOM}:{os.getpid()}@"


def application_name(address: Address) -> str:
    """The name of a session: the URL's own, if any, and then this process. The server keeps 63 bytes."""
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
    is_transient = isinstance(error, psycopg.OperationalError) and not any(
        phrase in str(error) for phrase in _PERMANENT_ERRORS
    )
    return (Transient if is_transient else Failure)(f"Cannot connect to {address.label}: {error}")


def settings_sql(scope: str, **more: str) -> str:
    """Statements that apply the settings for a `scope` of `session` or `local`.

    They are not queries, so a user's `set transaction` may still follow them.
    """
    return "; ".join(f"set {scope} {name} = {quote(value)}" for name, value in (_SETTINGS | more).items())
