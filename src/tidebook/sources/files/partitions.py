"""Partition folders, such as `region=north`, in which Hive, Spark and others keep a column's value."""

import re
from urllib.parse import unquote

_FOLDER = re.compile(r"([^\W\d][^=]*)=(.*)", re.DOTALL)
_NULL = "__HIVE_DEFAULT_PARTITION__"
_CALENDAR = ("month", "week", "day", "hour", "minute")


def partition_values(path: str) -> dict[str, str | None]:
    """The value of each column that the folders of a file's path name. Of two alike, the inner one counts."""
    folders = filter(None, map(_FOLDER.fullmatch, path.split("/")[:-1]))
    return {unquote(folder[1]): _value(folder[1], unquote(folder[2])) for folder in folders}


def _value(name: str, text: str) -> str | None:
    if name.lower() in _CALENDAR and re.fullmatch("0[0-9]", text):
        return text[1]  # Padded so that folders sort. It is no code, and must have the type of `month=10`.
    return None if text == _NULL else text
