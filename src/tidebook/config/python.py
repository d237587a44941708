"""The `python` source, and the `module:function` references that name a user's function."""

import re
from typing import Annotated, TypeAlias

from tidebook.config.connectors import SourceConfig
from tidebook.config.model import Parsed


def _parse_function(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", text) or ".py:" in text:
        raise ValueError(f"`{text}` does not name a function. Write `module:function`, such as `jobs.orders:fetch`.")
    return text


Function: TypeAlias = Annotated[str, Parsed(_parse_function)]


class PythonSource(SourceConfig):
    """A function that yields a load's rows."""

    TAGS = ("python",)
    CONNECTOR = "tidebook.sources.python.source:PythonReader"
    RUNS_USER_CODE = True

    python: Annotated[Function, "`module:function`: a function that yields records or Arrow batches."]
