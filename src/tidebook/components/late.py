"""Values that an exported procedure learns only when it is called."""

import os
import re
from typing import Any, NamedTuple

from tidebook.components.provenance import String

MARK = f"late_{os.urandom(6).hex()}_"
MARKER = re.compile(rf"{MARK}[0-9]+_")
"""Stands for one while the procedure is written."""


class Late(NamedTuple):
    """One that is not a string."""

    marker: str


def is_late(value: Any) -> bool:
    return isinstance(value, Late) or (isinstance(value, String) and bool(MARKER.search(str(value))))
