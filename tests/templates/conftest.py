from datetime import UTC, datetime

import pytest

from tidebook.templates import Scope, Secrets, Time
from tidebook.times import to_instant


@pytest.fixture
def key_file(tmp_path, monkeypatch):
    """The default place of the master key, in an empty config folder."""
    monkeypatch.delenv("TIDEBOOK_KEY_FILE")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config" / "tidebook" / "master.key"


@pytest.fixture(scope="session")
def scope():
    """Makes the scope of a unit for 1 January 2018, with more values as keywords."""
    start = to_instant(datetime(2018, 1, 1), UTC)
    system = {"business_date": Time(start, UTC, "business"), "window": {"start": Time(start, UTC, "iso")}}
    return lambda **values: Scope(system | values, Secrets(None))
